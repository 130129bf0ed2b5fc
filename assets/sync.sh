# Carries work between the host and a Sprite in git bundles. Both sides run it,
# at the top of their work tree, with these set:
#
#   ref     a ref of ralph's own          bundle  the bundle's file
#   item    a folder outside the tree     side    host or vm
#   last    the snapshot that both sides have, if any
#   "$@"    ignored files that travel all the same
#
# A snapshot is a commit on top of HEAD. It holds the work tree as tree/ and the
# folder as item/, and its message is the branch. The same state gives the same hash.
set -eu
top=$PWD gitdir=$(git rev-parse --absolute-git-dir) empty=$(git mktree </dev/null)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# A VM runs Linux, where a script that was given CRLF on its way in would not run.
line_ends=
if [ "$side" = vm ] && [ "$(git config --bool core.autocrlf 2>/dev/null)" = true ]; then
	line_ends=core.autocrlf=input
fi

die() { echo "$*" >&2; exit 1; }
part() { git rev-parse -q --verify "$1:$2" || echo "$empty"; }

# on PART ARGS... runs git on a part's folder, with a scratch index.
on() (
	if [ "$1" = tree ]; then cd "$top"; else cd "$item"; fi
	export GIT_DIR="$gitdir" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$scratch/$1"
	shift
	git -c core.safecrlf=false ${line_ends:+-c "$line_ends"} "$@"
)

# present keeps, of the paths on stdin, those that are files here.
present() { xargs -0 sh -c 'for f; do if [ -f "$f" ] || [ -L "$f" ]; then printf "%s\0" "$f"; fi; done' sh; }

[ ! -f "$gitdir/index" ] || cp -p "$gitdir/index" "$scratch/tree"

# pack prints a snapshot's hash, and bundles it if it is new.
pack() {
	on tree add -A
	# A file that has become ignored must not look deleted to the other side.
	{
		printf '%s\0' "$@"
		on tree diff-index --cached -z --name-only --diff-filter=D "$(part "${last:-$empty}" tree)"
	} | present | on tree update-index --add -z --stdin
	printf '040000 tree %s\ttree\n' "$(on tree write-tree)" >"$scratch/parts"
	if [ -n "$item" ]; then
		on item add -A -f
		printf '040000 tree %s\titem\n' "$(on item write-tree)" >>"$scratch/parts"
	fi
	export GIT_AUTHOR_NAME=ralph GIT_AUTHOR_EMAIL=ralph GIT_AUTHOR_DATE='1000000000 +0000'
	export GIT_COMMITTER_NAME=ralph GIT_COMMITTER_EMAIL=ralph GIT_COMMITTER_DATE="$GIT_AUTHOR_DATE"
	now=$(git branch --show-current | git commit-tree --no-gpg-sign -p HEAD "$(git mktree <"$scratch/parts")")
	if [ "$now" != "$last" ]; then
		git update-ref "$ref" "$now"
		git bundle create -q "$bundle" "$ref" ${last:+"^$last"}
	fi
	echo "$now"
}

# apply HASH brings this side from the last snapshot to the one in the bundle.
apply() {
	git -c gc.auto=0 -c maintenance.auto=false fetch -q --no-tags --no-recurse-submodules --no-write-fetch-head \
		"$bundle" "+$ref:$ref"
	[ "$(git rev-parse "$ref")" = "$1" ] || die "the bundle does not hold $1"
	branch=$(git cat-file commit "$1" | sed '1,/^$/d') head=$(git rev-parse "$1^") old= was=
	[ -z "$last" ] || was=$(git cat-file commit "$last" | sed '1,/^$/d') old=$(git rev-parse "$last^")
	[ "$side" = vm ] || refuse "$1"
	for dry in -n ""; do
		for p in tree ${item:+item}; do
			on $p read-tree --reset "$(part "${last:-$empty}" $p)"
			on $p update-index -q --refresh || :
			on $p read-tree $dry -m -u "$(part "${last:-$empty}" $p)" "$(part "$1" $p)"
		done
	done
	[ "$branch $head" != "$was $old" ] || return 0
	if [ -n "$branch" ]; then
		git update-ref -m "ralph: sync" "refs/heads/$branch" "$head"
		git symbolic-ref HEAD "refs/heads/$branch"
	else
		git update-ref --no-deref HEAD "$head"
	fi
	# Unlike git reset, this leaves a merge in progress, which the other side does not know of.
	git read-tree -i -m "${old:-$empty}" "$head" 2>/dev/null || git read-tree --reset "$head"
}

# refuse stops what would cost the user something, before anything is changed.
refuse() {
	git diff-tree -r --quiet "$last" "$1" -- '*/ralph.toml' 'tree/.wreckit/config*' tree/.ralph/run ||
		die "the agent changed ralph's own files"
	! git diff-tree -r "$last" "$1" | grep -q '^:[0-9]* 160000' || die "a nested repository cannot be brought back"
	[ -z "$(git diff-tree -r -z --name-only --diff-filter=A "$last:tree" "$1:tree" | present | tr '\0' ' ')" ] ||
		die "the agent added a file that exists here too"
	[ "$branch $head" != "$was $old" ] || return 0
	[ "$(git branch --show-current) $(git rev-parse HEAD)" = "$was $old" ] || die "HEAD has moved both here and there"
	[ "$branch" = "$was" ] || ! git rev-parse -q --verify "refs/heads/$branch" >/dev/null ||
		git merge-base --is-ancestor "refs/heads/$branch" "$head" || die "the branch $branch has other commits here"
}

# strays prints the commits that no snapshot carries.
strays() { git rev-list -1 --branches --glob='refs/stas[h]' --not "$last"; }
