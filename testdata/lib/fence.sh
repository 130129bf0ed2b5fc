# The fence, which lets anything write the temporary folders, and so all of $T.

# use_fence moves HOME to a folder that the fence guards, in the real home.
use_fence() {
	need 'Linux with Landlock' ralph -dry-run -sandbox=fence
	_real=$(getent passwd "$(id -u)" | cut -d: -f6)
	need 'a home folder outside /tmp' test -w "$_real" -a "${_real#/tmp/}" = "$_real"
	move_home "$_real"
}

# move_home PARENT moves HOME to a new folder there, until the script ends.
move_home() {
	_home=$(mktemp -d "$1/ralph-test-home.XXXXXX")
	trap 'rm -rf "$_home"' EXIT
	cp -a "$HOME/." "$_home"
	HOME=$_home
}
