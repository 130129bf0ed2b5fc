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

# ITEM and WORKTREE are where the first idea goes, if that is "One".
ITEM=.ralph/backlog/features/001-one
WORKTREES=$HOME/.local/state/ralph/items/work
WORKTREE=$WORKTREES/features-001-one

# numbered_backlog N is backlog with the ideas "Idea 1" to "Idea N".
numbered_backlog() {
	backlog
	seq "$1" | sed 's/^/Idea /' | ralph ideas -q >/dev/null
}

# during PHASE SCRIPT makes an agent that does every phase well, and then runs SCRIPT in one of them.
during() {
	agent "$LOG; $PHASE
[ \$RALPH_PHASE = $1 ] || exit 0
$2"
}

# rewrite FILE SED_SCRIPT edits a file in place.
rewrite() { sed "$2" "$1" >"$T/rewritten" && cat "$T/rewritten" >"$1"; }

# publish commits everything, and pushes main.
publish() { commit && git push -q origin main; }

# merge_all squashes every open pull request into main, as GitHub would.
merge_all() (
	rm -rf "$T/hub"
	git clone -q "$T/remote.git" "$T/hub"
	cd "$T/hub"
	for pr in "$T"/prs/*; do
		grep -q OPEN "$pr/state" || continue
		git merge -q --squash "origin/$(cat "$pr/head")"
		git commit -qm merged
		echo MERGED >"$pr/state"
	done
	git push -q
)

# proposed NAME prints the files that the pushed branch of the item NAME changes.
proposed() { git diff --name-only main "origin/ralph/$1" | xargs; }

# pull_requests prints the number at the end of each item's pr_url.
pull_requests() { ralph status -json | grep -o '"pr_url":"[^"]*"' | sed 's|.*/pull/||; s/"//' | xargs; }

# each_done_once N asserts that N items had one call for each phase, and one pull request.
each_done_once() {
	same "$(sort "$T/phases" | uniq -u | grep -c '') distinct calls" "$((4 * $1)) distinct calls"
	same "$(grep -c '' "$T/phases") calls" "$((4 * $1)) calls"
	same "$(ls "$T/prs" | grep -c '') pull requests" "$1 pull requests"
}

BRANCH=ralph/features-001-one

# elsewhere BRANCH SCRIPT runs a script on a branch in another clone, and commits and pushes what it changes.
elsewhere() (
	rm -rf "$T/elsewhere"
	git clone -q -b "$1" "$T/remote.git" "$T/elsewhere"
	cd "$T/elsewhere"
	sh -ec "$2"
	[ -z "$(git status --porcelain)" ] || commit
	git push -qf
)

# pushed FILE prints a file of the first item's branch, as the remote has it.
pushed() { git -C "$T/remote.git" show "$BRANCH:$1" | xargs; }

# access LOGIN PERMISSION says what someone may do in the repository.
access() { mkdir -p "$T/access" && echo "$2" >"$T/access/$1"; }

# comments LOGIN TEXT [N] and the two after it speak on pull request N, or on the first.
comments() {
	printf '{"author": {"login": "%s"}, "authorAssociation": "MEMBER", "body": "%s"}\n' "$1" "$2" >>"$T/prs/${3:-1}/comments"
}

# reviews LOGIN STATE TEXT
reviews() { printf '{"author": {"login": "%s"}, "state": "%s", "body": "%s"}\n' "$@" >>"$T/prs/1/reviews"; }

# comments_inline LOGIN PATH TEXT
comments_inline() { printf '{"user": {"login": "%s"}, "path": "%s", "line": 3, "body": "%s"}\n' "$@" >>"$T/prs/1/inline"; }

# check_fails NAME JOB makes a check of the first pull request red, with stdin for its log.
check_fails() {
	mkdir -p "$T/logs"
	cat >"$T/logs/$2"
	printf '{"name": "%s", "conclusion": "FAILURE", "detailsUrl": "https://github.example/o/r/actions/runs/9/job/%s"}\n' \
		"$@" >>"$T/prs/1/checks"
}

# second_clone commits the backlog as it stands, and clones the repository to $T/other.
second_clone() { publish && git clone -q "$T/remote.git" "$T/other"; }
