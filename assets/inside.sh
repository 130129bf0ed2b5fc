# Runs a command in a sandbox, ends what it leaves, and reports its status on a
# line of stderr. If that line is missing, it was the sandbox that failed.
#
#   sh -c THIS NONCE HOSTNAME MODE [COMMAND...]
#
# MODE is run, alone (nothing else need be spared), stay (spare what it starts),
# sweep, or a signal for the running command. A command's processes are known by
# their oom_score_adj, which children and daemons inherit.
mark=613
interrupted=/tmp/$0
[ -z "$1" ] || [ "$(uname -n)" = "$1" ] || { echo "this is not the sandbox $1" >&2; exit 1; }
mode=$2
shift 2

# list [TEST] sets pids to the command's processes that pass, and fails if there are none.
list() {
	pids=
	for p in /proc/[0-9]*; do
		read -r score <"$p/oom_score_adj" && [ "$score" = $mark ] && ${1:-:} "${p#/proc/}" && pids="$pids ${p#/proc/}"
	done 2>/dev/null
	[ -n "$pids" ]
}

# send SIGNAL [TEST] fails if there is nothing to send it to.
send() {
	list "$2" || return
	kill "-$1" $pids 2>/dev/null || :
}

# field PID NAME sets value from the process's status.
field() {
	while read -r key value; do [ "$key" != "$2:" ] || return 0; done <"/proc/$1/status"
	return 1
}

alive() { field "$1" State && [ "${value%% *}" != Z ]; }
heeds_interrupt() { alive "$1" && field "$1" SigIgn && [ $((0x${value#"${value%?}"} & 2)) = 0 ]; }
under_git() { field "$1" Name && { [ "$value" = git ] || { field "$1" PPid && under_git "$value"; }; }; }
among_gits() { case "$gits " in *" $1 "*) alive "$1" ;; *) false ;; esac; }
not_among_gits() { ! among_gits "$1"; }

# await TEST waits up to three seconds for the processes that pass to end.
await() {
	tries=0
	while list "$1" && [ $((tries += 1)) -le 30 ]; do sleep 0.1; done
}

# Git and its hooks are interrupted first, while the rest stand still. A hook may have
# put the user's edits aside, and an interrupted agent would kill it before they were back.
interrupt() {
	send STOP || return
	touch "$interrupted"
	list under_git
	gits=$pids
	list not_among_gits
	rest=$pids
	send INT among_gits && send CONT among_gits && await among_gits
	kill -INT $rest 2>/dev/null
	send CONT
}

sweep() {
	[ ! -e "$interrupted" ] || rm "$interrupted"
	send TERM && sleep 0.2
	tries=0
	while send KILL && [ $((tries += 1)) -lt 100 ]; do :; done
}

# start becomes the command, with the NAME=value of each RALPH_SECRET_N in its environment.
start() {
	ralph_n=1
	while eval "ralph_pair=\${RALPH_SECRET_$ralph_n-}"; [ -n "$ralph_pair" ]; do
		command export "$ralph_pair" 2>/dev/null
		unset "RALPH_SECRET_$ralph_n"
		ralph_n=$((ralph_n + 1))
	done
	exec "$@"
}

# The command runs in the foreground, because sh makes a background one ignore SIGINT.
case $mode in
stay) (start "$@") ;;
run | alone) (echo $mark >/proc/self/oom_score_adj && start "$@") ;;
sweep) sweep; exit 0 ;;
INT) interrupt; exit 0 ;;
*) send "$mode"; exit 0 ;;
esac
status=$?

# A shell dies of SIGINT at once, while its children may still be tidying up.
[ ! -e "$interrupted" ] || await heeds_interrupt
sweep
[ "$mode" != alone ] || kill -KILL -1 2>/dev/null
printf '\n%s %s\n' "$0" $status >&2
