# The helpers that every script has. A FILE is a path, or the name of a file in
# $T, such as stdout, stderr or prompt-2.

DONE='<promise>COMPLETE</promise>'
BLOCKED='<promise>BLOCKED</promise>'
export DONE BLOCKED

# Round each command, Go's idle threads spin and its monitor wakes every 20 microseconds.
# One thread, and timers that may be a millisecond late, save a sixth of the CPU time.
if [ -n "$RALPH_TEST_THRIFTY" ]; then
	export GOMAXPROCS=1
	{ echo 1000000 >/proc/$$/timerslack_ns; } 2>/dev/null || true
fi

fail() {
	{ set +x; } 2>/dev/null
	printf '%s\n' "$*" >>"$T/FAIL"
	for stream in stdout stderr spawned.out spawned.err; do
		[ ! -s "$T/$stream" ] || { echo "--- the last $stream"; tail -c 3000 "$T/$stream"; }
	done >&2
	printf 'FAIL: %s\n' "$*" >&2
	exit 1
}

# exits STATUS COMMAND... keeps the command's output in stdout and stderr.
exits() {
	_want=$1 _got=0
	shift
	# The trace of a shell function would be taken for its stderr.
	{ _traced=$-; set +x; } 2>/dev/null
	"$@" >"$T/stdout" 2>"$T/stderr" || _got=$?
	_ended "$@"
	case $_traced in *x*) set -x ;; esac
}

_ended() {
	[ "$_got" = "$_want" ] || fail "exit $_got, not $_want: $*"
	! grep -q '^goroutine ' "$T/stderr" || fail "a panic: $*"
}

# spawn COMMAND... starts one command in the background, as $spawned. Its stdin is $T/spawned.in
# if there is one, and its output is in $T/spawned.out and $T/spawned.err.
spawn() {
	[ -e "$T/spawned.in" ] || : >"$T/spawned.in"
	"$@" >"$T/spawned.out" 2>"$T/spawned.err" <"$T/spawned.in" &
	spawned=$!
}

# ends STATUS waits for that command, and moves its output to stdout and stderr.
ends() {
	_want=$1 _got=0
	wait "$spawned" || _got=$?
	mv "$T/spawned.out" "$T/stdout"
	mv "$T/spawned.err" "$T/stderr"
	_ended the spawned command
}

_read() {
	_file=$1
	case $1 in stdout | stderr | prompt-*) _file=$T/$1 ;; esac
	[ -e "$_file" ] || fail "there is no $_file"
	# The dot keeps the last newlines.
	{ _flags=$-; set +x; } 2>/dev/null
	_text=$(cat "$_file"; echo .)
}

# has FILE TEXT... and lacks FILE TEXT... look for plain text, which may span lines.
has() {
	_read "$1"
	shift
	for _part; do
		case ${_text%.} in *"$_part"*) ;; *) fail "no '$_part' in $_file: $(head -c 3000 "$_file")" ;; esac
	done
	case $_flags in *x*) set -x ;; esac
}

lacks() {
	_read "$1"
	shift
	for _part; do
		case ${_text%.} in *"$_part"*) fail "'$_part' in $_file: $(head -c 3000 "$_file")" ;; esac
	done
	case $_flags in *x*) set -x ;; esac
}

# same GOT WANT
same() { [ "$1" = "$2" ] || fail "got '$1', want '$2'"; }

# not COMMAND... is "! COMMAND", which set -e would overlook.
not() { if "$@"; then fail "it should have failed: $*"; fi; }

# await COMMAND... tries until it succeeds, for up to two minutes.
await() (
	set +x
	deadline=$(($(date +%s) + 120))
	until "$@"; do
		[ "$(date +%s)" -lt $deadline ] || fail "gave up waiting for: $*"
		sleep 0.05
	done
)

# need WHAT COMMAND... skips the test unless the command succeeds.
need() {
	printf %s "$1" >"$T/needs"
	shift
	"$@" >/dev/null 2>&1 || exit 77
}

# slow leaves a case that must wait or repeat to RALPH_TEST_ALL=1.
slow() { need 'RALPH_TEST_ALL=1, and time' test -z "$RALPH_TEST_QUICK"; }

# use NAME loads testdata/lib/NAME.sh.
use() { . "$SRC/testdata/lib/$1.sh"; }

# program NAME SCRIPT puts a shell script on PATH.
program() {
	rm -f "$T/bin/$1"
	printf '#!/bin/sh\n%s\n' "$2" >"$T/bin/$1"
	chmod +x "$T/bin/$1"
}

# agent SCRIPT [NAME] makes the program "fake", or NAME. The script has the number
# of its call in $n, and its prompt in $T/prompt-$n.
agent() {
	program "${2:-fake}" 'echo >>"$T/calls"; n=$(grep -c "" "$T/calls"); cat >"$T/prompt-$n"
'"$1"
}

# calls N asserts how often such agents have been called.
calls() { same "$(cat "$T/calls" 2>/dev/null | grep -c '') calls" "$1 calls"; }

commit() { git add -A && git commit -qm more; }

# remote gives the repository an origin, $T/remote.git, that has main.
remote() {
	git init -q --bare "$T/remote.git"
	git remote add origin "$T/remote.git"
	git push -q origin main
}

# events [FILE] prints the kinds of the JSON events in FILE, or in stdout.
events() { sed 's/^{"event":"\([a-z]*\)".*/\1/' "${1:-$T/stdout}" | xargs; }

# field NAME [FILE] prints a number or a word from the last JSON line in FILE, or in stdout.
field() { tail -n 1 "${2:-$T/stdout}" | grep -o "\"$1\":[^,}]*" | head -n 1 | cut -d: -f2- | tr -d '"'; }

# nothing_runs asserts that no process of this test is alive but the script. It sees them only on Linux.
nothing_runs() {
	{ _flags=$-; set +x; } 2>/dev/null
	grep -lszxF "T=$T" /proc/[0-9]*/environ >"$T/alive" || true
	for _pid in $(cut -d/ -f3 "$T/alive"); do
		[ "$_pid" = $$ ] || fail "still running: $(tr '\0' ' ' <"/proc/$_pid/cmdline")"
	done
	case $_flags in *x*) set -x ;; esac
}

need_linux() { need Linux test "$(uname)" = Linux; }

# stories N [BRANCH] prints a PRD with the open stories S1 to SN, one to a line.
stories() {
	printf '{"branchName": "%s", "userStories": [\n' "$2"
	seq "$1" | sed 's/.*/{"id": "S&", "title": "Story &", "passes": false}/; $!s/$/,/'
	echo ']}'
}

# FINISH, in an agent's script, does the next such story or checkbox.
FINISH='echo "$RALPH_TASK" >>work.txt
sed "/\"$RALPH_TASK\",/s/false/true/; s/^- \[ \] $RALPH_TASK\$/- [x] $RALPH_TASK/" "$RALPH_TASKS" >"$T/next" &&
	cat "$T/next" >"$RALPH_TASKS"'

# PAUSE, in an agent's script, makes $T/ready and waits for $T/go.
PAUSE='touch "$T/ready"; until [ -e "$T/go" ]; do sleep 0.02; done'
