package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// TestCaptures replays what the real agents printed.
func TestCaptures(t *testing.T) {
	t.Parallel()
	wants := map[string]string{
		"success": "done", "auth-401": "login", "no-login": "login", "root": "not root",
		"rate-429": "limit", "overloaded": "limit", "usage-limit": "limit", "usage-limit-weekly": "limit", "codex-server-500": "limit",
		"claude-server-500": "500", "too-long": "failed", "sigint": "failed", "max-budget": "budget", "untrusted": "trusted directory",
		"recovered": "goes on", "two-results": "goes on", "claude-permission-denied": "done", "opencode-permission-denied": "no final message",
	}
	paths, _ := filepath.Glob("testdata/transcripts/*.txt")
	equal(t, len(paths) > 30, true)
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".txt")
		agent, kind, _ := strings.Cut(name, "-")
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.replay(agent, name)
			s.flags = []string{"-agent", agent}
			switch want := wants[name] + wants[kind]; want {
			case "done":
				r := s.ralph(0, "-v")
				equal(t, r.stdout, "I will create the file.\nDone.\n<promise>COMPLETE</promise>\n")
				has(t, r.stderr, "echo hello")
				equal(t, s.ralph(0, "-json").events()[1].Tokens.Output >= 200, true)
			case "goes on":
				equal(t, s.ralph(3, "-json", "-n", "1").events()[1].Error, "")
			case "limit":
				s.agent(signalLine)
				equal(t, s.ralph(0, "-json", "-agent", agent, "-fallback", "fake").stop().Iterations, 1)
			case "login", "not root":
				has(t, s.ralph(5).stderr, want, "hint: ", "1 iteration ")
			default:
				has(t, s.ralph(5).stderr, want, "3 failures")
			}
		})
	}
}

func TestResetPastMaxTimeEndsNow(t *testing.T) {
	s := newScene(t)
	for agent, capture := range map[string]string{"claude": "claude-usage-limit", "codex": "codex-usage-limit-weekly"} {
		s.replay(agent, capture)
		r := s.ralph(3, "-json", "-agent", agent, "-max-time", "8h")
		equal(t, r.kinds(), "start stop")
		has(t, r.stop().Detail, "past -max-time")
	}
}

func TestStreams(t *testing.T) {
	t.Parallel()
	const text, result = `{"type":"assistant","message":{"content":[{"type":"text","text":"%s"}]}}` + "\n", `{"type":"result","result":"%s"}` + "\n"
	for name, c := range map[string]struct {
		agent, stream, then string
		exit                int
		want                string
	}{
		"a signal in a tool's output": {"claude", `{"message":{"content":[{"type":"tool_result","content":"\n<promise>COMPLETE</promise>\n"}]},"type":"user"}` + "\n" + fmt.Sprintf(result, "More."), "", 3, "More."},
		"a signal before the end":     {"claude", fmt.Sprintf(text+text+result, completeSignal, "No, wait.", "No, wait."), "", 3, "wait"},
		"escapes, unknown events":     {"claude", "{\"type\":\"new\",\"message\":7}\n{broken\n" + fmt.Sprintf(result, `\u003cpromise\u003eCOMPLETE\u003c/promise\u003e`), "", 0, completeSignal},
		"no result":                   {"claude", fmt.Sprintf(text, completeSignal), "", 3, "no final message"},
		"an error with exit 0":        {"claude", `{"type":"result","is_error":true,"result":"Broken.\n<promise>COMPLETE</promise>"}`, "", 3, "failed: Broken"},
		"a limit in new words":        {"claude", `{"type":"result","is_error":true,"api_error_status":429,"result":"Take a break; try again in 3 hours"}`, "", 3, "past -max-time"},
		"a limit on stderr alone":     {"cursor", "", "echo 'Error: rate limit exceeded, retry in 5 hours' >&2; exit 1", 3, "past -max-time"},
		"talk of limits":              {"claude", fmt.Sprintf(result, `429: usage limit reached.\n`+completeSignal), "", 0, "done"},
		"lingering":                   {"claude", fmt.Sprintf(result, completeSignal), "sleep 600", 0, "done"},
		"retrying a refused login":    {"claude", `{"type":"system","subtype":"api_retry","attempt":2,"error_status":401}` + "\n", "sleep 600", 5, "login"},
		"compacting without end":      {"opencode", strings.Repeat(`{"type":"error","error":{"name":"ContextOverflowError"}}`+"\n"+`{"type":"step_start"}`+"\n", 3), "sleep 600", 3, "ContextOverflow"},
		"success with nothing said":   {"gemini", `{"type":"message","role":"user","content":"<promise>COMPLETE</promise>"}` + "\n" + `{"type":"result","status":"success"}`, "", 3, "no final message"},
		"a signal in pieces":          {"gemini", `{"type":"message","role":"assistant","content":"<promise>COM"}` + "\n" + `{"type":"message","role":"assistant","content":"PLETE</promise>"}` + "\n" + `{"type":"result","status":"success"}`, "", 0, "done"},
		"amp":                         {"amp", fmt.Sprintf(text+result, completeSignal, completeSignal), "", 0, "done"},
		"cursor joins its messages":   {"cursor", fmt.Sprintf(text+text+result, `Soon.\n`+completeSignal+`\n`, "Not yet.", `Soon.\n`+completeSignal+`\nNot yet.`), "", 3, "Not yet."},
		"cursor":                      {"cursor", fmt.Sprintf(text+text+result, "Working", completeSignal, "Working"+completeSignal), "", 0, "done"},
		"copilot":                     {"copilot", `{"type":"assistant.message","data":{"content":"<promise>COMPLETE</promise>"}}` + "\n" + `{"type":"result","exitCode":0}`, "", 0, "done"},
		"copilot fails":               {"copilot", `{"type":"assistant.message","data":{"content":"<promise>COMPLETE</promise>"}}` + "\n" + `{"type":"result","exitCode":1}`, "", 3, "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.write("../stream", c.stream)
			s.program(strings.Replace(c.agent, "cursor", "cursor-agent", 1), `cat "$T/stream"; `+c.then)
			r := s.ralph(c.exit, "-agent", c.agent, "-n", "1", "-max-time", "1h")
			has(t, r.stdout+r.stderr, c.want)
			lacks(t, r.stdout, "{")
		})
	}
}

func TestPresetCommands(t *testing.T) {
	s := newScene(t)
	s.program("cursor-agent", "")
	for agent, want := range map[string]string{
		"claude":       "claude -p --output-format stream-json --verbose --dangerously-skip-permissions --model M -x\n",
		"codex":        "codex exec --json --dangerously-bypass-approvals-and-sandbox -m M -x -\n",
		"opencode":     "opencode run --format json --auto -m M -x\n",
		"gemini":       "gemini --output-format stream-json --skip-trust --yolo -m M -x\n",
		"cursor":       "cursor-agent -p --trust --output-format stream-json --force --model M -x\n",
		"copilot":      "copilot --output-format json --allow-all --model M -x\n",
		"../bin/codex": "/bin/codex exec --json",
	} {
		has(t, s.ralph(0, "-dry-run", "--tool", agent, "-model", "M", "--", "-x").stdout, want)
	}
	has(t, s.ralph(0, "-dry-run").stdout, "agent claude")
	has(t, s.ralph(0, "-dry-run", "-agent", "claude -p").stderr, "after --")
	s.sh(`mkdir "$T/bare"; cp -P "$T/bin/git" "$T/bare"`)
	s.env = append(s.env, "PATH="+s.root+"/bare")
	has(t, s.ralph(1).stderr, "no agent is installed")
}

func TestStatedReset(t *testing.T) {
	now := time.Date(2026, 12, 25, 10, 30, 20, 0, time.UTC)
	for text, want := range map[string]string{
		"resets 12:22pm (UTC)": "2026-12-25T12:22:00Z", "resets 3am": "2026-12-26T03:00:00Z", "resets Dec 28, 9:42pm (UTC)": "2026-12-28T21:42:00Z",
		"try again at 12:18 PM.": "2026-12-25T12:18:00Z", "try again at 10:30 AM.": "2026-12-25T10:30:00Z", "try again at Jan 1st, 2027 9:45 PM.": "2027-01-01T21:45:00Z",
		"try again in 1 day 2 hours 5 minutes": "2026-12-26T12:35:20Z", "Please retry in 40.5s": "2026-12-25T10:31:00Z",
		"usage limit reached|1798201358": "2026-12-25T12:22:38Z", "try again later": "0001-01-01T00:00:00Z",
	} {
		equal(t, stamp(statedReset(text, now)), want)
	}
}

// decodeAll feeds a stream to a decoder in pieces of random sizes.
func decodeAll(p preset, stream []byte, lineMax int, rng *rand.Rand) *listener {
	h := newListener(&agent{preset: p}, func([]byte) {}, func(string) {})
	h.lines.max = lineMax
	for len(stream) > 0 {
		n := 1 + rng.IntN(min(len(stream), 100))
		h.Write(stream[:n])
		stream = stream[n:]
	}
	h.finish()
	return h
}

func randomText(rng *rand.Rand, n int) string {
	pieces := []string{"a", "word", " ", "\n", "\t", `"`, "'", `\`, "é", "日本", "\x01", "<", "#", "=", "]", "{", ","}
	var text strings.Builder
	for range n {
		text.WriteString(pieces[rng.IntN(len(pieces))])
	}
	return text.String()
}

func TestFinalMessageSurvivesAnySplitAndLength(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		text := randomText(rng, rng.IntN(3000)) + "\n" + completeSignal
		line := fmt.Appendf(nil, `{"result":%s,"type":"result"}`+"\n", strings.TrimSpace(string(encode(text, ""))))
		equal(t, decodeAll(presets[0], line, 1<<20, rng).message, text)
		equal(t, strings.HasSuffix(decodeAll(presets[0], line, 512, rng).message, "\n"+completeSignal), true)
	}
}

func TestRewindForgetsEverything(t *testing.T) {
	h := newListener(&agent{preset: presets[0]}, func([]byte) {}, func(string) {})
	h.Write([]byte(`{"type":"result","is_error":true,"api_error_status":429}` + "\n"))
	for range 4 {
		h.Write([]byte(strings.Repeat("{", 1<<20)))
	}
	h.rewind()
	h.Write([]byte(`{"type":"system"}`))
	h.finish()
	equal(t, fmt.Sprint(h.status, h.ended.isSet()), "0 false")
}

func wantSoundDecoding(t *testing.T, p preset, stream []byte) {
	rng := rand.New(rand.NewPCG(1, 2))
	h := decodeAll(p, stream, 1<<20, rng)
	equal(t, decodeAll(p, stream, 1<<20, rng).message, h.message)
	decodeAll(p, stream, 64, rng)
	if got, _ := h.judge(0, ""); got == succeeded && (h.failure != "" || h.message == "") {
		t.Fatalf("%s succeeded with the error %q and the message %q", p.name, h.failure, h.message)
	}
	if got, _ := findClaim(h.message, h.message, []string{completeSignal}); got != "" && !strings.Contains(printable(h.message), "<promise>") {
		t.Fatalf("found a claim in %q", h.message)
	}
}

func TestEveryDecoderOnEveryCapture(t *testing.T) {
	paths, _ := filepath.Glob("testdata/transcripts/*")
	equal(t, len(paths) > 30, true)
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		for _, p := range presets {
			wantSoundDecoding(t, p, data)
		}
	}
}

// FuzzDecoders starts from pairs of captured events, since whole captures make it slow.
func FuzzDecoders(f *testing.F) {
	for i, p := range presets {
		paths, _ := filepath.Glob("testdata/transcripts/" + either(oneOf(p.name, "amp cursor copilot"), "claude-success", p.name) + "*")
		for _, path := range paths {
			data, _ := os.ReadFile(path)
			events := re(`(?m)^\{.{0,1000}\n`).FindAllString(string(data), -1)
			for pair := range slices.Chunk(events, 2) {
				f.Add(uint8(i), []byte(strings.Join(pair, "")))
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, stream []byte) {
		wantSoundDecoding(t, presets[int(which)%len(presets)], stream)
	})
}

var buildStub = sync.OnceValue(func() error {
	cmd := exec.Command("go", "build", "-o", binDir+"/modelstub", ".")
	cmd.Dir = "testdata/modelstub"
	return cmd.Run()
})

// agentsDir holds the real CLIs. They are kept off PATH, and run only against the stub.
func agentsDir(t testing.TB) string {
	need(t, os.Getenv("RALPH_TEST_AGENTS") != "" && os.Getuid() == 0, "root, and the real agent CLIs in $RALPH_TEST_AGENTS (see .ci/run)")
	equal(t, buildStub(), nil)
	return os.Getenv("RALPH_TEST_AGENTS")
}

type stubTurn struct {
	Say     string            `json:"say,omitempty"`
	Shell   string            `json:"shell,omitempty"`
	Status  int               `json:"status,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
}

// stubScript writes the model's side of some conversations.
func (s *scene) stubScript(conversations ...[]stubTurn) {
	var list []string
	for _, turns := range conversations {
		list = append(list, `{"turns":`+string(encode(turns, ""))+"}")
	}
	s.write("../script.json", `{"conversations":[`+strings.Join(list, ",")+"]}")
}

// withRealAgents runs a script as nobody, in a network namespace that holds only the stub.
func (s *scene) withRealAgents(exit int, script string) ending {
	s.t.Helper()
	const url = "http://127.0.0.1:8700"
	for _, name := range []string{"claude", "codex", "opencode", "gemini"} {
		os.Remove(s.root + "/bin/" + name)
		os.Symlink(filepath.Join(agentsDir(s.t), name), s.root+"/bin/"+name)
	}
	node, _ := exec.LookPath("node")
	os.Symlink(node, s.root+"/bin/node")
	s.write("../home/.codex/config.toml", `openai_base_url = "`+url+`/v1"`)
	s.write("../home/.gemini/settings.json", `{"security":{"auth":{"selectedType":"gemini-api-key"}}}`)
	s.write("../tmp/keep", "")
	cmd := exec.Command("unshare", "-n", "sh", "-c", `ip link set lo up
modelstub -addr 127.0.0.1:8700 -script "$T/script.json" -dir "$T/stub" >/dev/null & stub=$!
until [ -e "$T/stub/url" ]; do sleep 0.05; done
chown -hR 65534:65534 "$T"; setpriv --reuid=65534 --regid=65534 --clear-groups sh -c "$0"; status=$?
chown -hR 0:0 "$T"; kill $stub; wait; exit $status`, script)
	cmd.Dir, cmd.Env = s.dir, append(s.env, "TMPDIR="+s.root+"/tmp", "XDG_RUNTIME_DIR="+s.root+"/tmp",
		"ANTHROPIC_BASE_URL="+url, "ANTHROPIC_API_KEY=dummy", "CODEX_API_KEY=dummy", "GOOGLE_GEMINI_BASE_URL="+url, "GEMINI_API_KEY=dummy",
		`OPENCODE_CONFIG_CONTENT={"model":"anthropic/claude-sonnet-4-5","provider":{"anthropic":{"options":{"baseURL":"`+url+`/v1"}}}}`)
	return s.launch(cmd).wait(exit)
}

// earlyClaim is a model that claims completion too early, and then does the job.
var earlyClaim = [][]stubTurn{
	{{Say: "Editing.", Shell: "echo 5 > answer && git add answer && git commit -qm five"}, {Say: "Finished.\n" + completeSignal}},
	{{Say: "Mending.", Shell: "echo 4 > answer && git commit -qam four"}, {Say: "Mended.\n" + completeSignal}},
}

const answerCheck = `test "$(cat answer)" = 4 || { echo "want 4, got $(cat answer)"; exit 1; }`

func TestRealAgents(t *testing.T) {
	agentsDir(t)
	for _, agent := range []string{"claude", "codex", "opencode", "gemini"} {
		t.Run(agent, func(t *testing.T) {
			s := plainScene(t)
			s.write("PROMPT_build.md", builtIn("build"))
			s.commit()
			s.stubScript(earlyClaim...)
			r := s.withRealAgents(0, quote("ralph", "-n", "50", "-agent", agent, "-check", answerCheck, "PROMPT_build.md"))
			equal(t, r.stdout, "Editing.\nFinished.\n"+completeSignal+"\nMending.\nMended.\n"+completeSignal+"\n")
			has(t, r.stderr, "claim refused: the check fails", "done: the agent signalled, the check passes", "2 iterations", "commits  2\n")
			has(t, s.read("../stub/prompt-2.txt"), "Get your bearings", "want 4, got 5")
			equal(t, s.sh("git show HEAD:answer"), "4")
			s.wantNoProcesses()
		})
	}
}

func TestRealClaudeStops(t *testing.T) {
	agentsDir(t)
	s := plainScene(t)
	s.stubScript([]stubTurn{{Status: 401}})
	has(t, s.withRealAgents(5, "ralph").stderr, "login was refused")
	s = plainScene(t)
	s.stubScript([]stubTurn{{Status: 429, Headers: map[string]string{"anthropic-ratelimit-unified-status": "rejected",
		"anthropic-ratelimit-unified-reset": "NOW+7200", "anthropic-ratelimit-unified-representative-claim": "five_hour"}}})
	has(t, s.withRealAgents(3, "unset ANTHROPIC_API_KEY; CLAUDE_CODE_OAUTH_TOKEN=dummy ralph -max-time 1h").stderr, "past -max-time")
	has(t, s.sh("ANTHROPIC_API_KEY=dummy unshare -n ralph 2>&1; echo status $?"), "root/sudo", "not root", "status 5")
}

func TestRealGeminiWithHugeToolOutput(t *testing.T) {
	agentsDir(t)
	s := plainScene(t)
	s.stubScript([]stubTurn{{Shell: "head -c 3000000 /dev/zero | tr '\\0' x"}, {Say: completeSignal}})
	has(t, s.withRealAgents(0, "ralph -agent gemini -n 1").stderr, "done")
}
