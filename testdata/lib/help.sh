# What "ralph help" lists.

# help_rows commands|flags|keys prints each on one line, with two spaces before its meaning.
help_rows() {
	case $1 in
	commands) _start='[a-z][^ ]*($|  | [^= ])' ;;
	flags) _start=- ;;
	keys) _start='[a-z][^ ]* = ' ;;
	esac
	ralph help | awk '
		/^      / { sub(/^ +/, ""); row = row (row ~ /[^ ]  / ? " " : "  ") $0; next }
		{ print row; row = $0 }' | grep -E "^  $_start" | sed -E 's/^  //; s/ = [A-Z]+//; s/  +/  /'
}

# help_names commands|flags|keys prints the first name of each.
help_names() { help_rows "$1" | sed 's/[ ,].*//'; }
