# Projects with a task list, or with nothing yet.

# list FILE SCRIPT commits FILE and a prompt that names it, and makes SCRIPT the agent.
list() {
	echo "Work through \`$1\`." >PROMPT.md
	commit
	agent "$2"
}

no_prompt() {
	git rm -q PROMPT.md
	git commit -qm empty
}

# saved_as FORM prints stdin as some editor or shell saves it.
FORMS='plain marked crlf cr utf16le utf16be'
saved_as() {
	case $1 in
	plain) cat ;;
	marked) printf '\357\273\277'; cat ;;
	crlf) awk '{ printf "%s\r\n", $0 }' ;;
	cr) tr '\n' '\r' ;;
	utf16le) printf '\377\376'; saved_as crlf | iconv -f UTF-8 -t UTF-16LE ;;
	utf16be) printf '\376\377'; iconv -f UTF-8 -t UTF-16BE ;;
	utf16-unmarked) iconv -f UTF-8 -t UTF-16LE ;;
	*) fail "no form $1" ;;
	esac
}

# repeated N CHARACTER prints the character N times.
repeated() { head -c "$1" /dev/zero | tr '\0' "$2"; }

# too_large prints one byte more than ralph reads of a file.
too_large() { repeated $((16 * 1024 * 1024 + 1)) ' '; }
