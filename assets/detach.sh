# Runs a command that leaves servers running. It passes stdout on until the command ends, and then
# discards what the servers write. The mark has a line after it, because some seds read a line ahead.
mark=ralph-detached-$$
exec 3>&1
trap : INT TERM
status=$({
	{ "$@" 3>&- 4>&-; echo $? >&4; printf '\n%s\n\n' $mark; } | {
		trap '' INT TERM
		exec 5<&0
		LC_ALL=C sed -n "/^$mark\$/q; p" >&3
		trap - TERM
		cat <&5 >/dev/null 2>&1 3>&- 4>&- &
	}
} 4>&1)
exit "${status:-1}"
