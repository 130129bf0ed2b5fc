# Runs a command with its stdout going through a file, for one that exits before a pipe has drained.
# It is the copying that goes to the background, because sh makes a background command ignore SIGINT.
f=$(mktemp) || exit
exec 3>"$f" 4<"$f"
rm "$f"
(trap 'over=1' USR1; over=; until [ "$over" ]; do cat <&4; sleep 0.1; done) &
trap : INT TERM
"$@" >&3 3>&- 4<&-
status=$?
{ kill -USR1 $!; wait; } 2>/dev/null
cat <&4
exit $status
