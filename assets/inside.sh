# Runs a command in a sandbox, ends what it leaves, and reports its status on a
# line of stderr. If that line is missing, it was the sandbox that failed.
#
#   sh -c THIS NONCE HOSTNAME MODE [COMMAND...]
#
# MODE is run, alone (nothing else need be spared), stay (spare what it starts),
# or a signal for the running command. A command's processes are known by their
# oom_score_adj, which children and daemons inherit.
mark=613
[ -z "$1" ] || [ "$(uname -n)" = "$1" ] || { echo "this is not the sandbox $1" >&2; exit 1; }
mode=$2
shift 2

send() {
	none=1
	for p in /proc/[0-9]*; do
		read -r score <"$p/oom_score_adj" && [ "$score" = $mark ] && kill "-$1" "${p#/proc/}" && none=0
	done 2>/dev/null
	return $none
}

sweep() {
	send TERM && sleep 0.2
	tries=0
	while send KILL && [ $((tries += 1)) -lt 100 ]; do :; done
}

case $mode in
stay) "$@" ;;
run | alone) (echo $mark >/proc/self/oom_score_adj && exec "$@") ;;
sweep) sweep; exit 0 ;;
*) send "$mode"; exit 0 ;;
esac
status=$?
sweep
[ "$mode" != alone ] || kill -KILL -1 2>/dev/null
printf '\n%s %s\n' "$0" $status >&2
