#!/bin/sh
# Builds ralph and runs it in a scratch repository that has a failing test.
#
#   sh examples/try.sh          with a scripted stand-in for an agent
#   sh examples/try.sh claude   with a real agent, which uses your account
set -eu
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
go build -o "$scratch/bin/ralph" .
PATH=$scratch/bin:$PATH

cat >"$scratch/bin/stand-in" <<'END'
#!/bin/sh
# No model here: it claims success until its prompt shows the failing test.
if grep -q 'want 5'; then
	echo "[stand-in] The test says that add subtracts. Fixing it."
	echo 'add() { echo $(($1 + $2)); }' >add.sh
else
	echo "[stand-in] I added a comment, and it looks fine to me."
	echo '# Adds two numbers.' >>add.sh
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
cat >test.sh <<'END'
. ./add.sh
[ "$(add 2 3)" = 5 ] || { echo "add 2 3: want 5, got $(add 2 3)"; exit 1; }
END
cat >PROMPT.md <<'END'
Make `sh test.sh` pass without changing it, and commit.
Then end your message with <promise>COMPLETE</promise> on a line of its own.
END
git add -A
git commit -qm 'Start with a failing test'

[ $# -gt 0 ] || echo "The agent here is a scripted stand-in. For a real one: sh examples/try.sh claude" >&2
set -- ralph -n 5 -agent "${1:-stand-in}" -check 'sh test.sh' -protect test.sh PROMPT.md
echo "\$ ralph -n 5 -agent $5 -check 'sh test.sh' -protect test.sh PROMPT.md" >&2
"$@"
