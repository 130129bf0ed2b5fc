# Makes sure that the agent can work in a container, and prints its time zone.
#
#   sh -c THIS MARKER IS_GIT
#
# Before 2.38, git reads safe.directory from no variable, so it goes in a file as well.
[ -e "$0" ] || { echo "the engine is on another machine, and cannot see this folder" >&2; exit 1; }
[ -w . ] || { echo "the project is not writable by this user without privileges" >&2; exit 1; }
[ -e ~/.gitconfig ] || printf '[safe]\n\tdirectory = *\n' >~/.gitconfig
[ "$1" = false ] || git rev-parse --git-dir >/dev/null || exit
date +%z
