# A backlog with a real bare remote. GitHub is played by testdata/gh.

# PHASE, in an agent's script, does any phase well, with one story.
PHASE='d=$RALPH_ITEM_DIR
case $RALPH_PHASE in
research) echo "Research on $RALPH_ITEM." >"$d/research.md" ;;
plan)
	echo "The plan." >"$d/plan.md"
	echo "{\"user_stories\": [{\"id\": \"US-001\", \"title\": \"Build it\", \"status\": \"pending\"}]}" >"$d/prd.json" ;;
implement)
	echo "$RALPH_TASK" >>"${RALPH_ITEM##*/}.txt"
	sed s/pending/done/ "$d/prd.json" >"$d/next"; mv "$d/next" "$d/prd.json" ;;
critique) echo "Fine. {\"status\": \"approved\", \"reason\": \"It works\", \"critique\": \"\"}" ;;
esac'

# LOG notes each call in $T/phases.
LOG='echo "$RALPH_ITEM $RALPH_PHASE" >>"$T/phases"'

# backlog IDEA... adds the ideas, a remote, gh, and an agent that does every phase.
backlog() {
	cp "$SRC/testdata/gh" "$T/bin/gh"
	chmod +x "$T/bin/gh"
	remote
	printf '%s\n' "$@" | ralph ideas -q >/dev/null
	agent "$LOG; $PHASE"
}

# states prints the state of each item.
states() { ralph status -json | grep -o '"state":"[a-z_]*"' | cut -d'"' -f4 | xargs; }

# phases prints the phase of each call so far.
phases() { cut -d' ' -f2 "$T/phases" | xargs; }
