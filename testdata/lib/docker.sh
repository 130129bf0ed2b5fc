# A real Docker engine with no route out: see .ci/with-docker.

# use_docker sets SANDBOX to the flags that run a command in the test image. Every
# docker command is noted in $T/docker-argv.
use_docker() {
	need 'a private Docker engine (.ci/with-docker go test ./...)' test -n "$RALPH_TEST_IMAGE"
	touch "$T/docker-argv"
	program docker 'echo "$*" >>"$T/docker-argv"
export DOCKER_HOST="${DOCKER_HOST:-$HOST_DOCKER}" DOCKER_CONFIG="$T/docker"
exec '"$(PATH=$HOST_PATH command -v docker)"' "$@"'
	SANDBOX="-sandbox=docker -image $RALPH_TEST_IMAGE"
}

# containers prints the names of this test's containers that exist.
containers() {
	grep -o -e '--name [^ ]*' "$T/docker-argv" | cut -d' ' -f2 >"$T/container-names"
	docker ps -a --format '{{.Names}}' >"$T/all-containers" || echo 'docker ps failed'
	grep -Fx -f "$T/container-names" "$T/all-containers" || :
}

# PAUSE_IN_DOCKER, in an agent's script, makes the file ready and waits for the file go.
PAUSE_IN_DOCKER='touch ready; until [ -e go ]; do sleep 0.05; done'
