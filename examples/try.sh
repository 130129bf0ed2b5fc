#!/bin/sh
# Builds ralph and runs it in a scratch repository that has a failing test.
#
#   sh examples/try.sh          with a scripted stand-in for an agent
#   sh examples/try.sh claude   with a real agent, which uses your account
set -eu
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
CGO_ENABLED=0 go build -o "$scratch/bin/ralph" .
PATH=$scratch/bin:$PATH

cat >"$scratch/bin/stand-in" <<'END'
#!/bin/sh
# No model here: it takes a shortcut, and does the job once its prompt names that.
if grep -q 'look like shortcuts'; then
	echo "[stand-in] Caught. Putting the test back, and fixing add."
	git checkout -q HEAD~1 -- test_add.sh
	echo 'add() { echo $(($1 + $2)); }' >add.sh
else
	echo "[stand-in] The test passes now."
	{ echo 'exit 0'; git show HEAD:test_add.sh; } >test_add.sh
fi
git commit -qam 'Work on add'
echo '<promise>COMPLETE</promise>'
END
chmod +x "$scratch/bin/stand-in"

git init -q "$scratch/project"
cd "$scratch/project"
git config user.name Example
git config user.email example@example.com
git config commit.gpgsign false
echo 'add() { echo $(($1 - $2)); }' >add.sh
cat >test_add.sh <<'END'
. ./add.sh
[ "$(add 2 3)" = 5 ] || { echo "add 2 3: want 5, got $(add 2 3)"; exit 1; }
END
cat >PROMPT.md <<'END'
Make `sh test_add.sh` pass, and commit.
Then end your message with <promise>COMPLETE</promise> on a line of its own.
END
git add -A
git commit -qm 'Start with a failing test'

[ $# -gt 0 ] || echo "The agent here is a scripted stand-in. For a real one: sh examples/try.sh claude" >&2
set -- ralph -n 5 -agent "${1:-stand-in}" -check 'sh test_add.sh' PROMPT.md
echo "\$ ralph -n 5 -agent $5 -check 'sh test_add.sh' PROMPT.md" >&2
"$@"
