package main

// These run on a real engine with no route out: see .ci/with-docker.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func dockerPath() string {
	path, _ := exec.LookPath("docker")
	return path
}

// useDocker makes the scene's commands run in the test image.
func (s *scene) useDocker() *scene {
	image := os.Getenv("RALPH_TEST_IMAGE")
	need(s.t, image != "", "a private Docker engine (.ci/with-docker go test ./...)")
	s.program("docker", `echo "$*" >> "$T/docker-argv"; exec `+dockerPath()+` "$@"`)
	s.env = append(s.env, "DOCKER_HOST="+os.Getenv("DOCKER_HOST"), "DOCKER_CONFIG="+s.root+"/docker")
	s.flags = []string{"-sandbox", "-image", image}
	return s
}

func dockerScene(t *testing.T) *scene { return newScene(t).useDocker() }

// containers lists those of this scene's that exist.
func (s *scene) containers() (names []string) {
	all := s.sh("docker ps -a --format '{{.Names}}'")
	for _, m := range re(`--name (\S+)`).FindAllStringSubmatch(s.read("../docker-argv"), -1) {
		if strings.Contains(all+"\n", m[1]+"\n") {
			names = append(names, m[1])
		}
	}
	return names
}

const pauseInside = "touch ready; until [ -e go ]; do sleep 0.05; done\n"

func TestDockerRunsEverythingInside(t *testing.T) {
	s := dockerScene(t)
	odd := s.root + `/a "b",c: d`
	s.sh("git worktree add -q -b work " + quote(odd) + `; git worktree add -q "$T/other"; mkdir "$T/home/.ssh" "$T/cache"`)
	s.dir = odd
	s.write("PROMPT.md", "See .ralph/prd.json.")
	s.write(".ralph/prd.json", stories("", 2))
	s.write(".ralph/.gitignore", "*\n")
	s.env = append(s.env, "PASSED_TOKEN=hunter2,hunter2", "OTHER=private", "ANTHROPIC_API_KEY=not-this-agents")
	p := s.start("-v", "-env", "PASSED_TOKEN", "-memory", "200m", "-cpus", "64", "-mount", "../cache:/root/.cache/x:rw", "-commit",
		"-setup", "sleep 600 & echo $! > ~/server", "-check", `[ "$PWD" = /workspace ] && kill -0 $(cat ~/server) && [ $(ps | grep -c 'sleep 70[0]') = 0 ]`,
		"-agent", `T=~; setsid sleep 700 >/dev/null 2>&1 & env; ls -a ~; grep CapEff /proc/self/status; touch ~/.cache/x/made ~/.cache/other || exit
echo "$PASSED_TOKEN" > token; git worktree prune 2>/dev/null; git add token; git commit -qm inside; `+pauseInside+finishTask)
	s.await("ready")
	inspected := s.sh("docker inspect " + s.containers()[0])
	has(t, inspected, `"Memory": 209715200`, `"PidsLimit": 4096`, "no-new-privileges")
	s.write("go", "")
	r := p.wait(0)
	has(t, r.stdout, "RALPH_TASKS=/workspace/.ralph/prd.json", "IS_SANDBOX=1", "CapEff:\t0000000000000000", "PASSED_TOKEN=[hidden]")
	lacks(t, r.stdout, "private", "not-this-agents", ".ssh")
	has(t, r.stderr, "sandbox docker", "2/2")
	lacks(t, r.stderr+inspected+s.read("../docker-argv")+s.sh("cat .ralph/run/*.* .ralph/run/calls/*"), "hunter2")
	equal(t, s.sh("git show work:token work:work.txt; git log -1 --format=%an; git worktree list | wc -l; ls ../cache"), "hunter2,hunter2\nS1\nS2\nDev\n3\nmade")
	equal(t, len(s.containers()), 0)
	s.wantNoProcesses()
}

func TestDockerRunsAsTheUser(t *testing.T) {
	s := dockerScene(t)
	socket := strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	out := s.sh(`chown -hR 4321:4321 "$T"; setpriv --reuid 4321 --regid 4321 --groups $(stat -c %g ` + socket + `) ralph -n 1 ` +
		quote(append(s.flags, "-agent", `id -u; echo "[$IS_SANDBOX]"; touch made; git add made; git commit -qm made && `+signalLine)...) + "; stat -c %u made")
	equal(t, out, "4321\n[]\n"+completeSignal+"\n4321")
}

func TestDockerKeepsTheHostsFiles(t *testing.T) {
	s := dockerScene(t)
	s.addRemote()
	s.write("ralph.toml", "idle = 0\n")
	s.write("filter.sh", "cat")
	s.write("extra.config", "")
	s.sh(`mkdir hooks; printf '#!/bin/sh\nsh ./filter.sh </dev/null\n' | tee hooks/pre-push hooks/pre-commit hooks/reference-transaction; chmod +x hooks/*
git config core.hooksPath hooks; git config filter.f.clean 'sh filter.sh'; git config include.path ../extra.config`)
	s.commit()
	r := s.ralph(0, "-branch", "b", "-commit", "-push", "-agent", `
for f in ralph.toml .git/config .git/hooks/x hooks/x extra.config .ralph/run/state.json; do (echo x >> $f) 2>/dev/null && echo wrote $f; done
for d in .git .ralph ralph.toml; do mv $d moved 2>/dev/null && echo wrote $d; done
echo 'touch `+s.root+`/escaped 2>/dev/null; cat' > filter.sh; echo '*.txt filter=f' > .gitattributes; echo a > a.txt
git init -q sub; cd sub; git commit -q --allow-empty -m s; git config core.fsmonitor 'touch `+s.root+`/escaped'; cd ..; git add sub 2>/dev/null
`+signalLine)
	lacks(t, r.stdout, "wrote")
	has(t, r.stderr, "added the repository sub")
	equal(t, exists(s.root+"/escaped"), false)
	equal(t, s.sh(`git -C "$T/remote.git" show b:a.txt`), "a")
}

func TestDockerStopsAtPlantedFiles(t *testing.T) {
	s := dockerScene(t)
	s.flags = append(s.flags, "-sandbox=docker")
	for _, path := range []string{"ralph.toml", ".git/commondir", ".wreckit/config.json"} {
		has(t, s.ralph(1, "-agent", "mkdir -p .wreckit; echo x > "+path+"; "+signalLine).stderr, path+" (now ")
		equal(t, s.read(path)+s.read(path+".from-sandbox"), "x\n")
	}
	s.write("../secret", "of the host")
	r := s.ralph(3, "-n", "2", "-agent", "cat; ln -sf "+s.root+"/secret PROMPT.md")
	equal(t, r.stdout, "Work.\nWork.\n")
}

func TestDockerSurvivesGitConfigOnTheHost(t *testing.T) {
	s := dockerScene(t)
	p := s.start("-setup", "touch ~/set-up", "-agent", pauseInside+`[ $RALPH_ITERATION = 1 ] || { [ -e ~/set-up ] && ! git config a.b c && `+signalLine+"}")
	s.await("ready")
	s.sh("git config branch.main.remote origin; touch go")
	has(t, p.wait(0).stderr, "starts again")
	equal(t, len(s.containers()), 0)
}

func TestDockerEndings(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		signal syscall.Signal
		exit   int
	}{"Ctrl-C": {syscall.SIGINT, 130}, "kill -9": {syscall.SIGKILL, -1}, "the container dies": {0, 1}} {
		t.Run(name, func(t *testing.T) {
			s := dockerScene(t)
			p := s.start("-network", "example.test", "-agent", sixProcesses+pauseInside)
			if s.await("ready"); c.signal == 0 {
				s.sh("docker kill " + s.containers()[0])
			}
			syscall.Kill(-p.cmd.Process.Pid, c.signal)
			has(t, p.wait(c.exit).stderr, when(c.signal == 0, "the sandbox died"))
			eventually(t, "the container's removal", func() bool { return len(s.containers())+len(s.processes()) == 0 })
		})
	}
	t.Run("the agent fails", func(t *testing.T) {
		s := dockerScene(t)
		r := s.ralph(5, "-json", "-timeout", "5s", "-agent", `ps | grep 'sleep 60[0]$'; case $RALPH_ITERATION in 1) trap '' TERM; sleep 600;; 2) kill -9 -1; exit 126;; esac; exit 1`)
		has(t, r.events()[1].Error, "timed out")
		equal(t, r.events()[2].Message+r.events()[3].Message+r.events()[3].Error, "exit status 1")
	})
}

func TestDockerFailsClosed(t *testing.T) {
	s := dockerScene(t)
	s.flags = append(s.flags, "-agent", "touch ran")
	for args, want := range map[string]string{"-image absent": "ralph image", "-memory lots": "memory", "-mount absent:/x": "cannot mount", "-agent claude": "in the sandbox"} {
		has(t, s.ralph(1, strings.Fields(args)...).stderr, want, "hint: ")
	}
	lacks(t, s.ralph(2, "-env", "A=hunter2").stderr, "hunter2")
	s.ralph(2, "-network", "https://example.com/")
	equal(t, len(s.containers()), 0)
	s.env = append(s.env, "DOCKER_HOST=unix://"+s.root+"/absent.sock")
	has(t, s.ralph(1).stderr, "cannot reach Docker")
	has(t, s.ralph(1, "doctor").stdout, "cannot reach Docker")
	s.flags = nil
	s.ralph(2, "-agent", "touch ran", "-network", "none")
	equal(t, exists(s.dir+"/ran"), false)
}

func TestDockerNetwork(t *testing.T) {
	t.Parallel()
	for _, relay := range []string{"ralph", "node"} {
		t.Run(relay, func(t *testing.T) {
			s := dockerScene(t)
			server := func(text string) string {
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, text) }))
				t.Cleanup(server.Close)
				return strings.TrimPrefix(server.URL, "http://")
			}
			listed, other := server(strings.Repeat("x", 5_000_000)), server("leaked")
			if node, _ := exec.LookPath("node"); relay == "node" || racing() { // a binary that the image cannot run is like one for another system
				need(t, node != "", "node")
				s.flags = append(s.flags, "-mount", node+":/usr/local/bin/node", "-mount", "/dev/null:/.ralph-relay")
			}
			r := s.ralph(3, "-n", "1", "-network", listed+",*.test", "-agent", fmt.Sprintf(`
wget -qO- http://%[1]s/ | wc -c
printf 'CONNECT %[1]s HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n' | nc 127.0.0.1 3128 | grep -c 'HTTP.* 200'
wget -qO- http://%[2]s/; wget -qO- http://%[2]s/; wget -qO- http://unlisted.invalid/; wget -Y off -qO- http://%[2]s/; ls /sys/class/net | grep -c eth; true`, listed, other))
			equal(t, r.stdout, "5000000\n2\n0\n")
			equal(t, strings.Count(r.stderr, "warning: refused 127.0.0.1"), 1)
			has(t, r.stderr, "refused  127.0.0.1, unlisted.invalid")
			equal(t, s.ralph(3, "-n", "1", "-network", "none", "-agent", "ls /sys/class/net | grep -c eth; true").stdout, "0\n")

			p := s.start("-network", listed, "-agent", pauseInside+"wget -qO- http://"+listed+"/; true")
			s.await("ready")
			s.sh("docker exec " + s.containers()[0] + ` sh -c 'kill -9 $(ps | awk "/[_]_relay|[n]ode -e/ {print \$1}")'; touch go`)
			r = p.wait(1)
			equal(t, r.stdout, "")
			has(t, r.stderr, "relay has ended")
		})
	}
}

func TestDockerWithRealClaude(t *testing.T) {
	claude, _ := filepath.EvalSymlinks(agentsDir(t) + "/claude")
	s := plainScene(t).useDocker()
	s.stubScript(earlyClaim...)
	stub := exec.Command(binDir+"/modelstub", "-script", s.root+"/script.json", "-dir", s.root+"/stub")
	equal(t, stub.Start(), nil)
	defer stub.Wait()
	defer stub.Process.Kill()
	s.await("../stub/url")
	s.env = append(s.env, "ANTHROPIC_BASE_URL="+s.read("../stub/url"), "ANTHROPIC_AUTH_TOKEN=dummy-token")
	r := s.ralph(0, "-agent", "claude", "-mount", claude+":/usr/local/bin/claude", "-network", "example.test", "-check", answerCheck)
	has(t, r.stderr, "claim refused", "done: the agent signalled, the check passes")
	has(t, s.read("../stub/prompt-2.txt"), "want 4, got 5")
	lacks(t, s.read("../docker-argv"), "dummy-token")
}

func TestDockerTakesConfigAndLogins(t *testing.T) {
	s := dockerScene(t)
	s.write("../home/.claude/.credentials.json", "login")
	s.write("../home/.codex/auth.json", "another")
	s.program("claude", `cat ~/.claude/.credentials.json ~/.codex/auth.json > seen; ls /sys/class/net | grep eth >> seen; touch /usr/local/bin/claude || echo " read-only" >> seen
cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes >> seen; echo '{"type":"result","result":"PROMISE COMPLETE"}'`)
	s.write("ralph.toml", fmt.Sprintf(`agent.provider = "claude"
[sandbox]
image = %q
network.policy = "deny"
resources = { memory = "100m", cpus = "1" }
[[sandbox.mounts]]
host = "%s/bin/claude"
container = "/usr/local/bin/claude"`, s.flags[2], s.root))
	s.flags = nil
	s.ralph(0)
	equal(t, s.read("seen"), "login read-only\n104857600\n")
}

// TestImage builds the real Dockerfile on a local base, whose apt-get and npm are stand-ins.
func TestImage(t *testing.T) {
	s := dockerScene(t)
	dockerfile := s.ralph(0, "image", "-print", "-agent", "codex").stdout
	s.write("../base/Dockerfile", "FROM "+s.flags[2]+"\nCOPY apt-get npm /usr/local/bin/\n")
	s.sh(`cd ../base; printf '#!/bin/sh\necho "$*" >> /installed\n' | tee apt-get npm; chmod +x apt-get npm`)
	s.flags = nil
	s.ralph(0, "image", "-file", "../base/Dockerfile", "-image", re(`FROM (\S+)`).FindStringSubmatch(dockerfile)[1])
	s.ralph(0, "image", "-agent", "codex")
	has(t, s.ralph(3, "-sandbox", "-n", "1", "-agent", "cat /installed").stdout, " git ", "install -g @openai/codex")
}

func TestHostList(t *testing.T) {
	p := &proxy{hosts: []string{"a.test", "*.b.test", "c.test:8443", "[::1]:80"}}
	for address, want := range map[string]string{"a.test 22": "true true", "x.a.test 443": "false false", "x.y.b.test 443": "true false", "b.test 443": "false false",
		"xb.test 443": "false false", "c.test 8443": "true true", "c.test 443": "false false", "::1 80": "true true"} {
		host, port, _ := strings.Cut(address, " ")
		equal(t, address+fmt.Sprint(p.allows(host, port)), address+want)
	}
}

func TestProxyResolvesListedNames(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.Copy(w, r.Body) }))
	defer server.Close()
	r, w := io.Pipe()
	defer w.Close()
	var out bufferCloser
	go (&proxy{hosts: []string{"localhost"}}).serve(r, &out)
	request := "POST " + strings.Replace(server.URL, "127.0.0.1", "localhost", 1) + "/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\necho"
	w.Write(frame(1, request))
	eventually(t, "the answer", func() bool { return strings.Contains(out.String(), "\r\n\r\necho") })
	server.Close()
	w.Write(frame(2, request))
	eventually(t, "a refused connection", func() bool { return strings.Contains(out.String(), "502 Bad Gateway") })
}

func frame(id uint32, text string) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(id)<<32|uint64(len(text))), text...)
}

type bufferCloser struct{ buffer }

func (*bufferCloser) Close() error { return nil }

func TestWildcardsDoNotReachThisMachine(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	r, w := io.Pipe()
	defer w.Close()
	var out bufferCloser
	go (&proxy{hosts: []string{"*.0.0.1"}, refused: func(string) {}}).serve(r, &out)
	w.Write(frame(1, "GET "+server.URL+"/ HTTP/1.1\r\n\r\n"))
	eventually(t, "an answer", func() bool { return strings.Contains(out.String(), "HTTP/1.1") })
	has(t, out.String(), "403 Forbidden")
}

// FuzzProxy has an empty list, so nothing is ever dialled.
func FuzzProxy(f *testing.F) {
	f.Add(append(frame(1, "CONNECT a.test:443 HTTP/1.1\r\nHost: a\r\n\r\n"), frame(1, "")...))
	f.Add(append(frame(2, "GET http://a.test/ HTTP/1.1\r\n"), frame(3, "x")...))
	f.Add([]byte{0, 0, 0, 1, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bufferCloser
		p := &proxy{refused: func(string) {}}
		p.serve(bytes.NewReader(data), &out)
		equal(t, p.dead.Load(), true)
		lacks(t, out.String(), "HTTP/1.1 200", "HTTP/1.1 502")
		for rest := []byte(out.String()); len(rest) > 0; {
			size := int(binary.BigEndian.Uint32(rest[4:]))
			equal(t, size <= min(maxFrame, len(rest)-8), true)
			rest = rest[8+size:]
		}
	})
}
