package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
)

const everyTOML = `# a comment
basic = "a\t\"b\" \u00e9 # c" # d
literal = 'C:\x'
"quoted key".dotted = 1_000
long = """
one \
   two""""
raw = '''
a\n'''
list = [
  1, -2.5, # why
  [true, 0x10],
]
inline = { a.b = 'c', when = 2026-01-02T03:04:05Z }
[[m.n]]
a = 1
[m.n.sub]
[[m.n]]
[m.n.sub]
[ m . other ]
b = false`

func TestTOML(t *testing.T) {
	for _, text := range savedAs(everyTOML) {
		got, line, err := parseTOML("f", decodeText([]byte(text)))
		equal(t, err, nil)
		equal(t, string(encode(got, "")), `{"basic":"a\t\"b\" é # c","inline":{"a":{"b":"c"},"when":"2026-01-02T03:04:05Z"},"list":[1,-2.5,[true,16]],"literal":"C:\\x",`+
			`"long":"one two\"","m":{"n":[{"a":1,"sub":{}},{"sub":{}}],"other":{"b":false}},"quoted key":{"dotted":1000},"raw":"a\\n"}`+"\n")
		equal(t, line("m.other.b"), 21)
	}
	for text, want := range map[string]string{
		"a = 1\ncheck = go test": "line 2: expected a value", "a = \"x\nb = 1": "line 1: a string is not closed", "a = 1\na = 2": "line 2: a is set twice",
		"[a]\n[a]": "line 2: the table a is defined twice", `a = "\d"`: "unknown escape", "a = 1\n[a.b]": "already a value", "a = “x”": "straight quotes",
		"a = [1 2]": "expected ]", "a = 1 2": "unexpected", "a: 1": "expected =", "a = " + strings.Repeat("[", 200): "100 levels",
	} {
		_, _, err := parseTOML("f", text)
		has(t, fmt.Sprint(err), "f: line", want)
	}
}

func TestRandomTOMLReadsAsWritten(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	var random func(depth int) (any, string)
	random = func(depth int) (any, string) {
		var parts []string
		switch kind := rng.IntN(6 - 2*min(depth/3, 1)); kind {
		case 0:
			n := rng.IntN(2000) - 1000
			return float64(n), fmt.Sprint(n)
		case 1:
			return true, "true"
		case 2, 3:
			text := randomText(rng, rng.IntN(8))
			if kind == 3 && !strings.Contains(text, "'") {
				return text, "'''\n" + text + "'''"
			}
			return text, strings.TrimSpace(string(encode(text, "")))
		case 4:
			list := []any{}
			for range rng.IntN(4) {
				value, text := random(depth + 1)
				list, parts = append(list, value), append(parts, text+", # note\n")
			}
			return list, "[\n" + strings.Join(parts, "") + "]"
		}
		object := table{}
		for i := range rng.IntN(4) {
			value, text := random(depth + 1)
			key := fmt.Sprint(i, randomText(rng, 2))
			object[key], parts = value, append(parts, jsonString(key)+" = "+text)
		}
		return object, "{" + strings.Join(parts, ", ") + "}"
	}
	for range 2000 {
		value, text := random(0)
		got, _, err := parseTOML("f", "[a]\nb.c = "+text)
		if err != nil || !reflect.DeepEqual(got, table{"a": table{"b": table{"c": value}}}) {
			t.Fatalf("%s\ngave %v, %v", text, got, err)
		}
	}
}

func FuzzTOML(f *testing.F) {
	f.Add([]byte(everyTOML))
	f.Add([]byte("check = 'x'\n[plan]\nn = 1\n[[sandbox.mounts]]\nhost = 'a'\n[sandbox.network]\npolicy = 'deny'\n[agent.claude]\nmodel = 'm'"))
	f.Fuzz(func(t *testing.T, data []byte) {
		root, _, err := parseTOML("f", decodeText(data))
		if err != nil {
			has(t, err.Error(), "f: line ")
			return
		}
		delete(root, "agent") // its env table would change this process's environment
		c := &config{root: root, origin: func(key string) string { return "f: " + key }}
		if err = c.read("f"); err == nil {
			_, err = resolve(c.settings, "plan")
		}
		if err != nil {
			has(t, err.Error(), "f: ", "hint: ")
		}
	})
}

func TestConfigPrecedence(t *testing.T) {
	s := newScene(t)
	s.write(".wreckit/config.json", `{"max_iterations": 7, "timeout_seconds": 5, "agent": {"kind": "codex_sdk", "model": "w"}}`)
	has(t, s.ralph(0, "-dry-run").stdout, "agent codex w,", "up to 7")
	s.write("ralph.toml", "agent = 'claude'\nmodel = 'top'\nmax_iterations = 8\ncolour = 1\n[plan]\nmodel = 'opus'\n[agent_x]\ny = 2\n")
	r := s.ralph(0, "-dry-run")
	has(t, r.stdout, "agent claude top,", "up to 8")
	has(t, r.stderr, "ralph.toml: not understood", "agent_x.y, colour")
	has(t, s.ralph(0, "-dry-run", "plan").stdout, "agent claude opus,")
	has(t, s.ralph(0, "-dry-run", "plan", "-model", "flag", "--unlimited").stdout, "agent claude flag,", "no iteration limit")
	for text, want := range map[string]string{"\nn = 'many'": "line 2: n cannot be", "check = ['a', 'b']": "wrong type", "check = true": "wrong type", "timeout = 60": "90s", "[plan]\nn = -1": "plan.n", "x": "line 1"} {
		s.write("ralph.toml", text)
		has(t, s.ralph(1).stderr, "ralph.toml", want)
		s.ralph(0, "status")
	}
}

func TestASwitchThatIsOffDoesNothing(t *testing.T) {
	s := newScene(t)
	s.write("ralph.toml", "n = 50\nunlimited = false\nsandbox = true")
	has(t, s.ralph(0, "-dry-run", "-no-sandbox=false").stdout, "up to 50", "sandbox docker")
	has(t, s.ralph(0, "-dry-run", "-unlimited=1", "-no-sandbox=1").stdout, "no iteration limit", "unconfined")
	for _, flag := range []string{"-unlimited=please", "-no-sandbox=please"} {
		has(t, s.ralph(2, "-dry-run", flag).stderr, "true or false")
	}
}

func TestABareSandboxFlagAlwaysConfines(t *testing.T) {
	s := newScene(t)
	for config, want := range map[string]string{"'none'": "docker", "''": "docker", "false": "docker", "true": "docker", "'sprite'": "sprite"} {
		s.write("ralph.toml", "sandbox = "+config)
		has(t, s.ralph(0, "-dry-run", "-sandbox").stdout, "sandbox "+want)
	}
}

func TestNoForeignKeyIsDroppedForItsType(t *testing.T) {
	t.Parallel()
	for key, c := range map[string]struct{ file, text string }{
		"pr_checks.commands":      {".wreckit/config.json", `{"pr_checks": {"commands": [{"run": "false"}]}}`},
		"agent.args":              {".wreckit/config.json", `{"agent": {"kind": "process", "command": "x", "args": ["-p", null]}}`},
		"agent.command":           {".wreckit/config.json", `{"agent": {"kind": "process", "command": ["x", "-p"]}}`},
		"agent.kind":              {".wreckit/config.json", `{"agent": {"kind": ["sprite", "process"]}}`},
		"agent.env":               {".wreckit/config.json", `{"agent": {"env": ["A=b"]}}`},
		"agent.env.A":             {".wreckit/config.json", `{"agent": {"env": {"A": {"b": 1}}}}`},
		"sandbox.network.allowed": {"ralph.toml", "[sandbox.network]\npolicy = 'allowlist'\nallowed = [{host = 'a'}]"},
		"validation.command":      {"ralph.toml", "validation.command = ['make', 'test']"},
	} {
		t.Run(key, func(t *testing.T) {
			s := newScene(t)
			s.write(c.file, c.text)
			has(t, s.ralph(1, "-dry-run").stderr, c.file, key+" has the wrong type", "hint: ")
		})
	}
}

func TestConfigValuesArriveExactly(t *testing.T) {
	s := newScene(t)
	s.program("my  agent", `printf '%s|' "$KEY" "$@"`)
	s.write(".wreckit/config.json", `{"agent": {"kind": "process", "command": "my  agent", "args": ["a  b"], "env": {"KEY": "one\n  two"}}}`)
	equal(t, s.ralph(3, "-n", "1").stdout, "one\n  two|a  b|\n")
}

func TestAnUnknownNotificationTargetIsPointedOut(t *testing.T) {
	s := newScene(t)
	s.write("ralph.toml", "[monitoring.notifications]\non_complete = 'none'\non_error = 'slack:secret'")
	warned := s.ralph(0, "-dry-run").stderr
	has(t, warned, "line 3", "webhook:URL")
	lacks(t, warned, "line 2", "secret")
}

func TestNarrowerTablesWin(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.write("mine.md", "Mine.")
	s.write("ralph.toml", "prompt = 'mine.md'\n[build]\nn = 3\n[loop]\nn = 4\n[research]\nn = 5\n[run]\nn = 6\n")
	has(t, s.ralph(0, "-dry-run").stdout, "up to 3", "Mine.")
	has(t, s.ralph(0, "-dry-run", "plan").stdout, "up to 4", "built-in plan")
	has(t, s.ralph(0, "-dry-run", "run", "1").stdout, "up to 5")
	s.write("ralph.toml", "[next]\nn = 1\n[run]\nn = 6\n")
	has(t, s.ralph(3, "next").stderr, "up to 1 iteration")
}

func TestThePlanningPromptPlansWhenTheConfigNamesIt(t *testing.T) {
	s := newScene(t)
	s.write("PROMPT_plan.md", "Plan.")
	s.write("ralph.toml", "prompt = 'PROMPT_plan.md'\ncheck = 'false'\n[plan]\nn = 7")
	s.agent(signalLine)
	has(t, s.ralph(0).stderr, "up to 7")
}

func TestANetworkLimitWithoutASandboxIsPointedOut(t *testing.T) {
	s := newScene(t)
	for _, config := range []string{"[sandbox.network]\npolicy = 'deny'", "[build]\nnetwork = 'none'", "network = 'none'\n[plan]\nsandbox = 'docker'"} {
		s.write("ralph.toml", config)
		has(t, s.ralph(0, "-dry-run").stderr, "nothing enforces")
		lacks(t, s.ralph(0, "-dry-run", "-sandbox").stderr, "nothing enforces")
	}
	s.write("ralph.toml", "[build]\nsandbox = 'docker'")
	s.ralph(0, "-dry-run", "-network", "none")
	s.write("ralph.toml", "sandbox = 'docker'\n[plan]\nsandbox = 'none'")
	has(t, s.ralph(2, "loop", "plan", "-network", "none").stderr, "without a sandbox")
}

func TestNoKeyIsIgnoredInSilence(t *testing.T) {
	s := newScene(t)
	for _, key := range []string{"agent.claude.sandbox", "build.sandbox.network.policy", "agent.model", "agent.kind", "agent.command"} {
		s.write("ralph.toml", key+" = 'deny'")
		has(t, s.ralph(0, "-dry-run").stderr, "not understood, and so not used: "+key)
	}
	s.sh("ln -sf absent ralph.toml")
	has(t, s.ralph(1, "-dry-run").stderr, "ralph.toml")
}

func TestAgentCannotLoosenItsCheck(t *testing.T) {
	s := newScene(t)
	s.write("ralph.toml", `check = "false"`)
	s.agent(`echo 'check = "true"' > ralph.toml;` + signalLine)
	s.ralph(3, "-n", "2")
}

func TestAmackillopConfigTakesEffect(t *testing.T) {
	s := newScene(t)
	s.addRemote()
	s.replay("my-claude", "claude-success")
	curl, err := exec.LookPath("curl")
	need(t, err == nil, "curl")
	s.program("curl", `echo "$*" > "$T/curl-argv"; exec `+curl+` "$@"`)
	var posted buffer
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Fprint(&posted, r.Method, r.URL)
		io.Copy(&posted, r.Body)
	}))
	defer server.Close()
	s.program("notify-send", `echo "$*" >> "$T/desktop"`)
	s.program("osascript", `echo "$*" >> "$T/desktop"`)
	config := `[agent]
provider = "claude"
claude = { path = "my-claude", model = "sonnet", skip_permissions = false, timeout_minutes = 7 }
cursor = { model = "other" }
[git]
auto_push = true
protected_branches = ["release"]
[completion]
idle_threshold = 1
[validation]
command = "test -f ok"
[monitoring]
max_consecutive_errors = 1
[monitoring.notifications]
on_complete = "webhook:` + server.URL + `/secret"
on_error = "desktop"
[sandbox]
resources.timeout_minutes = 60
`
	s.write("ralph.toml", config)
	has(t, s.ralph(0, "-dry-run").stdout, "sandbox docker")
	s.write("ralph.toml", config+"enabled = false\n")
	s.commit()
	shown := s.ralph(0, "-dry-run").stdout
	equal(t, strings.Index(shown, "timeout = 60m") < strings.Index(shown, "timeout = 7m"), true)
	lacks(t, shown, "secret")
	equal(t, s.ralph(4, "-json").stop().Iterations, 1)
	equal(t, s.read("../argv"), "-p --output-format stream-json --verbose --model sonnet\n")
	has(t, s.read("../desktop"), "the check fails", "stalled")
	s.write("ok", "")
	s.ralph(0)
	equal(t, s.sh("git rev-parse origin/main"), s.sh("git rev-parse HEAD"))
	has(t, posted.String(), `POST/secret{"event":"complete","iteration":1,`)
	lacks(t, s.read("../curl-argv"), "secret")
	s.replay("my-claude", "claude-server-500")
	equal(t, s.ralph(5, "-json", "-idle", "0").stop().Iterations, 1)
}

// sample reads one of the other tools' real files.
func sample(t *testing.T, name string) string {
	data, err := os.ReadFile("../shared/samples/" + name)
	need(t, err == nil, "the other tools' files in ../shared/samples")
	return string(data)
}

func TestOtherToolsFiles(t *testing.T) {
	s := newScene(t)
	s.write("ralph.toml", sample(t, "amackillop/ralph.toml"))
	s.write("prd.json", sample(t, "snarktank/prd.json.example"))
	r := s.ralph(0, "-dry-run", "build")
	has(t, r.stdout, "agent claude,", "no check", "unconfined", "Next task: US-001")
	has(t, r.stderr, "no flake.nix", "sandbox.network.dns")
	s.write("flake.nix", "")
	s.program("cursor-agent", "")
	has(t, s.ralph(0, "-dry-run", "--provider", "cursor").stdout, "check nix flake check", "cursor-agent -p", "--model auto --sandbox disabled")
}
