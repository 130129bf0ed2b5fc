# Puts the lost files back into the work tree that is named. Whatever is in the
# way is renamed, and a version that was only staged comes back as NAME.staged.
set -e
top=$(cd "${1:?name the top of the work tree}" && pwd)
cd "$(dirname "$0")"
find . -name .git -prune -o \( -path './files/*' -o -path './staged/*' \) ! -type d -exec sh -ec '
top=$1
shift
for copy; do
	name=${copy#./*/}
	case $copy in ./staged/*) name=$name.staged ;; esac
	cmp -s "$copy" "$top/$name" && continue
	if [ -e "$top/$name" ] || [ -L "$top/$name" ]; then
		aside=$name.agent
		while [ -e "$top/$aside" ] || [ -L "$top/$aside" ]; do aside=$aside~; done
		mv "$top/$name" "$top/$aside"
		printf "moved %s to %s\n" "$name" "$aside"
	fi
	mkdir -p "$(dirname "$top/$name")"
	cp -pPR "$copy" "$top/$name"
	printf "restored %s\n" "$name"
done' sh "$top" {} +
printf 'once you are content, delete %s\n' "$PWD"
