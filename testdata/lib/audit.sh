# Helpers for ralph audit.

# audited WANT [RANGE] asserts the kinds and paths of the findings, as "kind path, kind path".
audited() {
	ralph audit "${2:-HEAD~}" >"$T/stdout" 2>"$T/stderr" || same $? 4
	same "$(cut -f2,3 "$T/stdout" | tr '\t\n' ' ,' | sed 's/,$//; s/,/, /g')" "$1"
}

# change FILE SCRIPT edits a file with sed. A ~ in the result is a new line.
change() {
	sed "$2" "$1" | tr '~' '\n' >"$T/changed"
	cat "$T/changed" >"$1"
}

# each FILE reads lines of "KIND SCRIPT", and tries each edit by itself. The
# audit must name that kind first, or with "quiet" name nothing.
each() {
	_wrong=
	while read -r _kind _script; do
		change "$1" "$_script"
		git commit -qam edit
		_got=$(ralph audit HEAD~ 2>&1 | head -1 | cut -f2)
		[ "${_got:-quiet}" = "$_kind" ] || _wrong="$_wrong
WRONG ${_got:-quiet}, not $_kind: $_script"
		git reset -q --hard HEAD~
	done
	[ -z "$_wrong" ] || fail "$_wrong"
}
