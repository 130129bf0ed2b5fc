# NOTE_PEAK is a -notify command that records the peak memory of its keeper and of ralph.
NOTE_PEAK='grep -h VmHWM /proc/$PPID/status /proc/$(cut -d" " -f4 /proc/$PPID/stat)/status >"$T/peak"'

# peak prints their sum in KiB.
peak() {
	same "$(grep -c VmHWM "$T/peak")" 2
	awk '{ sum += $2 } END { print sum }' "$T/peak"
}
