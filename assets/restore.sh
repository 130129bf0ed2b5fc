# Puts what was lost back into the work tree that is named. Whatever is in the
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
	# What is in the way may be a file in the place of a folder above.
	way=$name
	until [ -e "$top/$way" ] || [ -L "$top/$way" ]; do way=$(dirname "./$way"); way=${way#./}; done
	if [ "$way" = "$name" ] || [ ! -d "$top/$way" ]; then
		aside=$way.agent
		while [ -e "$top/$aside" ] || [ -L "$top/$aside" ]; do aside=$aside~; done
		mv "$top/$way" "$top/$aside"
		printf "moved %s to %s\n" "$way" "$aside"
	fi
	mkdir -p "$(dirname "$top/$name")"
	cp -pPR "$copy" "$top/$name"
	printf "restored %s\n" "$name"
done' sh "$top" {} +

if [ -s stashes ]; then
	cat objects/pack/*.pack | git -C "$top" unpack-objects -q
	while read -r commit subject; do
		git -C "$top" stash store -m "$subject" "$commit"
		printf 'restored the stash %s\n' "$subject"
	done <stashes
	rm stashes
fi

name=${PWD##*/}
if git -C "$top" show-ref -q --verify "refs/ralph/saved/$name"; then
	git -C "$top" branch "saved-$name" "refs/ralph/saved/$name"
	git -C "$top" update-ref -d "refs/ralph/saved/$name"
	printf 'your commits are on the branch saved-%s\n' "$name"
fi
printf 'once you are content, delete %s\n' "$PWD"
