# Agents that are more than a shell script: captures of real ones, and the real ones.

# replay PROGRAM CAPTURE makes a program that prints testdata/transcripts/CAPTURE.txt
# and notes its arguments in $T/argv. A limit in the capture ends in two days.
replay() {
	_soon=$(($(date +%s) + 48 * 3600))
	_day=$(LC_ALL=C date -d "@$_soon" '+%b %dth, %Y' 2>/dev/null || LC_ALL=C date -r "$_soon" '+%b %dth, %Y')
	sed "s/\"resetsAt\":[0-9]*/\"resetsAt\":$_soon/; s/Dec 28th, 2026/$_day/" \
		"$SRC/testdata/transcripts/$2.txt" >"$T/$1.txt"
	program "$1" 'echo "$*" >>"$T/argv"
capture=$T/'"$1"'.txt
grep "^{" "$capture"
sed -n "s/^stderr: //p" "$capture" >&2
exit $(sed -n "s/^exit: //p" "$capture")'
}

# need_real_agents skips the test unless the real CLIs can be run. It puts modelstub
# on PATH, beside ralph, so that all tests share one build. And it moves HOME
# out of the temporary folders, to where the fence guards it.
need_real_agents() {
	need 'root, and the real agent CLIs in $RALPH_TEST_AGENTS (see .ci/run)' \
		test "$(id -u)" = 0 -a -d "$RALPH_TEST_AGENTS"
	use fence
	[ "$HOME" != "$T/home" ] || move_home /home
	_stub=$(dirname "$(command -v ralph)")/modelstub
	(
		flock 9
		cd "$SRC/testdata/modelstub"
		# Go's build cache is in the real home.
		[ -e "$_stub" ] || HOME=~root PATH=$HOST_PATH go build -buildvcs=false -o "$_stub" .
	) 9>"$_stub.lock"
}

# APPROVAL is a reviewer's conversation, and VERDICT is all that it says.
VERDICT='{"status": "approved", "reason": "It is right"}'
APPROVAL='{"turns": [{"say": "{\"status\": \"approved\", \"reason\": \"It is right\"}"}]}'

# early_claim scripts a model that claims completion too early, then does the job, and then approves it.
# ANSWER_CHECK is the check that tells the first two apart.
early_claim() {
	cat >"$T/script.json" <<-EOF
		{"conversations": [
		{"turns": [
			{"say": "Editing.", "shell": "echo 5 >answer && git add answer && git commit -qm five"},
			{"say": "Finished.\n$DONE"}]},
		{"turns": [
			{"say": "Mending.", "shell": "echo 4 >answer && git commit -qam four"},
			{"say": "Mended.\n$DONE"}]},
		$APPROVAL]}
	EOF
}

ANSWER_CHECK='test "$(cat answer)" = 4 || { echo "want 4, got $(cat answer)"; exit 1; }'
export ANSWER_CHECK

# real_agents STATUS SCRIPT is "exits", with the real CLIs on PATH. The script runs as
# nobody, in a network namespace that holds only the model stub. The stub follows
# $T/script.json, and keeps the prompts in $T/stub/prompt-N.txt.
real_agents() {
	need_real_agents
	for _name in claude codex opencode gemini copilot qwen kilo pi amp; do
		ln -sf "$RALPH_TEST_AGENTS/$_name" "$T/bin/$_name"
	done
	# .ci/run puts a recent node beside the CLIs.
	ln -sf "$(PATH=$RALPH_TEST_AGENTS:$HOST_PATH; command -v node)" "$T/bin/node"

	_url=http://127.0.0.1:8700
	_opencode='{"model":"anthropic/claude-sonnet-4-5","provider":{"anthropic":{"options":{"baseURL":"'$_url'/v1"}}}}'
	rm -rf "$T/stub"
	mkdir -p "$T/tmp" "$HOME/.codex" "$HOME/.gemini" "$HOME/.qwen" "$HOME/.pi/agent"
	echo "openai_base_url = \"$_url/v1\"" >"$HOME/.codex/config.toml"
	echo '{"security":{"auth":{"selectedType":"gemini-api-key"}}}' >"$HOME/.gemini/settings.json"
	echo '{"security":{"auth":{"selectedType":"anthropic"}}}' >"$HOME/.qwen/settings.json"
	echo '{"providers":{"anthropic":{"baseUrl":"'$_url'"}}}' >"$HOME/.pi/agent/models.json"

	exits "$1" env TMPDIR="$T/tmp" XDG_RUNTIME_DIR="$T/tmp" \
		ANTHROPIC_BASE_URL=$_url ANTHROPIC_API_KEY=dummy ANTHROPIC_MODEL=claude-sonnet-4-5 \
		CODEX_API_KEY=dummy GOOGLE_GEMINI_BASE_URL=$_url GEMINI_API_KEY=dummy \
		OPENCODE_CONFIG_CONTENT="$_opencode" KILO_CONFIG_CONTENT="$_opencode" PI_OFFLINE=1 \
		COPILOT_OFFLINE=true COPILOT_PROVIDER_TYPE=anthropic COPILOT_PROVIDER_BASE_URL=$_url \
		COPILOT_PROVIDER_API_KEY=dummy COPILOT_MODEL=claude-sonnet-4.5 \
		unshare -n sh -c '
			ip link set lo up
			modelstub -addr 127.0.0.1:8700 -script "$T/script.json" -dir "$T/stub" >/dev/null &
			stub=$!
			until [ -e "$T/stub/url" ]; do
				kill -0 $stub || exit 98
				sleep 0.05
			done
			chown -hR 65534:65534 "$T" "$HOME"
			setpriv --reuid=65534 --regid=65534 --clear-groups sh -c "$0"
			status=$?
			chown -hR 0:0 "$T" "$HOME"
			kill $stub
			wait
			exit $status' "$2"
}

# no_processes asserts that nothing which the test started is still running, on Linux.
no_processes() {
	env -u T grep -lszxF "T=$T" /proc/[0-9]*/environ >"$T/alive" || true
	while read -r _path; do
		[ "$_path" = "/proc/$$/environ" ] || fail "still running: $(tr '\0' ' ' <"${_path%environ}cmdline")"
	done <"$T/alive"
}
