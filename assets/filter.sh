# Runs one of the user's git filters in a Sprite, which may lack its program.
#
#   sh THIS clean|smudge FILE COMMAND
#
# A file that cannot be smudged stays as git stores it, and passes back unchanged.
# Any other file needs the real clean filter, or it would be committed raw.
way=$1 file=$2 command=$3
stored=${0%/*}/stored
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT

cat >"$scratch/in" || exit
hash=$(git hash-object --stdin <"$scratch/in") || exit
filter() { sh -c "$command" sh "$file" <"$scratch/in" >"$scratch/out" && cat "$scratch/out"; }

if [ "$way" = smudge ]; then
	mkdir -p "$stored" && touch "$stored/$hash"
	filter 2>/dev/null || cat "$scratch/in"
elif [ -e "$stored/$hash" ]; then
	cat "$scratch/in"
else
	filter
fi
