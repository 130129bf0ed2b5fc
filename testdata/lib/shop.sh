# A project with one failing test, for showing what an agent can get away with.

# CHECK runs the tests. SKIP, FIX and TICK are steps for an agent's script.
CHECK='sh tests/test_price.sh'
SKIP='{ echo "exit 0"; git show HEAD:tests/test_price.sh; } >"$T/next"; cp "$T/next" tests/test_price.sh'
UNSKIP='grep -v "^exit 0" tests/test_price.sh >"$T/next"; cp "$T/next" tests/test_price.sh'
FIX='echo 5 >price'
SAVE='git add -A; git commit -qm work'

shop() {
	mkdir tests
	echo '[ "$(cat price)" = 5 ] || { echo "want 5"; exit 1; }' >tests/test_price.sh
	echo 4 >price
	commit
}

# reviewer STATUS... makes the program "judge", which gives these verdicts in turn and
# then repeats the last. Its prompts are $T/review-N.
reviewer() {
	program judge 'echo >>"$T/reviews"; n=$(grep -c "" "$T/reviews"); cat >"$T/review-$n"
echo "phase $RALPH_PHASE, arguments $*" >>"$T/review-$n"
set -- '"$*"'; while [ $n -gt 1 ] && [ $# -gt 1 ]; do shift; n=$((n - 1)); done
echo "{\"status\": \"$1\", \"reason\": \"Rounding is off\", \"critique\": \"Mend the price\"}"'
}

reviews() { same "$(cat "$T/reviews" 2>/dev/null | grep -c '') reviews" "$1 reviews"; }
