# Helpers for the scripts on git and on processes.

# hook NAME SCRIPT installs one of git's hooks.
hook() {
	printf '#!/bin/sh\n%s\n' "$2" >".git/hooks/$1"
	chmod +x ".git/hooks/$1"
}

# stashing_hook makes the user's edit to the file "mine", and a hook that puts it
# aside. Like the pre-commit framework, it restores the edit on SIGINT alone, and
# takes a moment to. It makes $T/ready once the edit is gone.
stashing_hook() {
	echo old >mine
	git add mine
	git commit -qm mine
	echo 'my afternoon' >mine
	hook pre-commit 'git diff -- mine >"$T/patch"; git checkout -q -- mine
trap "sleep 0.7 && git apply \"$T/patch\"; exit 1" INT
touch "$T/ready"; sleep 600'
}

# start ARGUMENT... starts ralph in the background, where it inherits SIGINT as
# ignored, and sets $pid. ends STATUS waits for it.
start() {
	ralph "$@" >"$T/stdout" 2>"$T/stderr" &
	pid=$!
}

ends() {
	_got=0
	wait "$pid" || _got=$?
	same "exit $_got" "exit $1"
}

# gone PID succeeds if there is no such process, or only its zombie.
gone() { case $(ps -o stat= -p "$1") in '' | *Z*) ;; *) return 1 ;; esac }

# tree [COMMIT] prints the files of HEAD, or of COMMIT, on one line.
tree() { git ls-tree -r --name-only "${1:-HEAD}" | tr '\n' ' ' | sed 's/ $//'; }

# dirt prints git's status on one line.
dirt() { git status --porcelain | paste -sd, -; }

# submodule adds the submodule lib, whose origin is $T/lib.
submodule() {
	git config --global protocol.file.allow always
	git init -q "$T/lib"
	(cd "$T/lib" && echo 1 >f && commit)
	git submodule -q add "$T/lib" lib
	commit
}
