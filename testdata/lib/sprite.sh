# Sprites, played by testdata/sprite. No real one is involved.

# use_sprite sets SANDBOX to the flags that run a command in a Sprite. It leaves
# the service running, which boots a VM for each name that the stand-in asks for.
use_sprite() {
	need 'root on Linux, for namespaces' unshare -mpnf true
	cp "$SRC/testdata/sprite" "$T/bin/sprite"
	chmod +x "$T/bin/sprite"
	mkdir "$T/vms"
	mkfifo "$T/vms/requests"
	_boot='read pid rest </proc/self/stat
mount --bind "$0" /home && mount -t tmpfs none "$T/work" && mount -t tmpfs none "$T/home" &&
	mount -t proc proc /proc && echo $pid >/home/pid && while :; do sleep 600 & wait; done'
	(
		cd /
		while read -r name; do
			unshare -mpn --kill-child sh -c "$_boot" "$T/vms/$name" </dev/null &
		done <>"$T/vms/requests" &
	) >/dev/null 2>&1
	SANDBOX=-sandbox=sprite
}

# PAUSE_IN_SPRITE, in an agent's script, waits for sprite_go.
PAUSE_IN_SPRITE='touch ../ready; until [ -e ../go ]; do sleep 0.05; done'

# sprite_paused succeeds once an agent has come to that line.
sprite_paused() { test -e "$T"/vms/*/sprite/ralph/ready; }

sprite_go() { touch "$(echo "$T"/vms/*/sprite/ralph)/go"; }
