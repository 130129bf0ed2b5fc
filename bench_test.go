package main

// Each benchmark times ralph and its baseline in turn, and reports the ratio of
// their medians. docs/benchmarks.md has the command and the results.

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// timeBoth runs two scripts alternately. Each does its work n times, and the figures are for once.
func (s *scene) timeBoth(b *testing.B, n int, ours, baseline string) {
	milliseconds := func(script string) float64 {
		s.sh("rm -f ../log; sync")
		start := time.Now()
		s.sh(script)
		return time.Since(start).Seconds() * 1000 / float64(n)
	}
	var ourTimes, baselineTimes []float64
	for b.Loop() {
		ourTimes = append(ourTimes, milliseconds(ours))
		baselineTimes = append(baselineTimes, milliseconds(baseline))
	}
	median := func(list []float64) float64 { return slices.Sorted(slices.Values(list))[len(list)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ourTimes), "ms")
	b.ReportMetric(median(baselineTimes), "baseline-ms")
	b.ReportMetric(median(ourTimes)/median(baselineTimes), "ratio")
}

// reportPeak gives the memory of the last run that had $NOTE_PEAK for its -notify.
func (s *scene) reportPeak(b *testing.B) {
	kibibytes, err := strconv.ParseFloat(s.sh("use peak; peak"), 64)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(kibibytes*1024/1e6, "peak-MB")
}

func BenchmarkIteration(b *testing.B) {
	const shellLoop = `bash -c 'for ((i = 0; i < %d; i++)); do
		cat PROMPT.md | instant; git rev-parse HEAD; git status --porcelain
	done' >/dev/null`
	for _, c := range []struct {
		name       string
		files      int
		iterations int
		agent      string
	}{
		{"100-files-no-change", 100, 300, ":"},
		{"100-files", 100, 300, "echo $$ >changed.py"},
		{"10000-files", 10_000, 100, "echo $$ >changed.py"},
		{"100000-files", 100_000, 30, "echo $$ >changed.py"},
		{"growing-200-MB", 100, 100, "[ -e large ] || truncate -s 200M large; echo $$ >>large"},
	} {
		b.Run(c.name, func(b *testing.B) {
			skipUnless(b, runtime.GOOS == "linux", "Linux")
			s := newScene(b)
			for i := range c.files {
				s.write(fmt.Sprintf("d%d/f%d", i/100, i), fmt.Sprint(i%100))
			}
			s.program("instant", c.agent)
			// git reads files again for as long as they are no older than its index.
			s.sh("commit; sleep 1; git status")
			ours := fmt.Sprint(`use peak; exits 3 ralph -agent instant -idle 0 -notify "$NOTE_PEAK" -n `, c.iterations)
			s.timeBoth(b, c.iterations, ours, fmt.Sprintf(shellLoop, c.iterations))
			s.reportPeak(b)
		})
	}
}

// BenchmarkFence has the same run with no fence as its baseline, and a home with 50 hidden folders.
func BenchmarkFence(b *testing.B) {
	skipUnless(b, hasLandlock(), "Landlock")
	s := newScene(b)
	s.sh("cd; mkdir $(seq -f .tool%g 50)")
	const loop = "exits 3 ralph -agent true -idle 0 -n 200 "
	s.timeBoth(b, 200, loop+"-sandbox=fence", loop+"-no-sandbox")
}

// BenchmarkOutput has ten secrets to mask.
func BenchmarkOutput(b *testing.B) {
	skipUnless(b, runtime.GOOS == "linux", "Linux")
	const signal = "<promise>COMPLETE</promise>"
	text := strings.Repeat("some ordinary words ", 4)
	page := strings.Repeat(text+`\n`, 50)
	claudeSays := `{"type":"assistant","message":{"content":[{"type":"text","text":"` + text +
		`"},{"type":"tool_use","name":"Bash","input":{"command":"` + text + `"}}]}}` + "\n"
	claudeTool := `{"type":"user","message":{"role":"user","content":[{"type":"tool_result","content":"` +
		page + `"}]}}` + "\n"
	codexTool := `{"type":"item.completed","item":{"id":"item_1","type":"command_execution","command":"cat",` +
		`"aggregated_output":"` + page + `"}}` + "\n"
	codexEnd := `{"type":"item.completed","item":{"type":"agent_message","text":"` + signal + `"}}` + "\n" +
		`{"type":"turn.completed"}`

	for _, c := range []struct{ name, agent, start, unit, end string }{
		{"plain", "plain", "", text + "\n", signal},
		{"addresses", "plain", "", "npm http fetch GET 200 https://example.com/@babel/core 41ms\n", signal},
		{"one-line", "plain", "", text, "\n" + signal},
		{"stream-json", "claude", "", claudeSays + claudeTool, `{"type":"result","result":"` + signal + `"}`},
		{"stream-json-one-line", "claude", `{"type":"result","result":"`, text, `\n` + signal + `"}`},
		{"codex-json", "codex", "", codexTool, codexEnd},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := newScene(b)
			for i := range 10 {
				s.env = append(s.env, fmt.Sprintf("KEY_%d=sk-%d-0123456789abcdefghijklmnopqrstuvwxyz", i, i))
			}
			s.write("../stream", c.start+strings.Repeat(c.unit, 200_000_000/len(c.unit))+c.end)
			s.program(c.agent, `exec cat "$T/stream"`)
			ours := `use peak; ralph -n 1 -review none -agent ` + c.agent + ` -notify "$NOTE_PEAK" >/dev/null 2>&1`
			s.timeBoth(b, 1, ours, c.agent+" | tee ../log >/dev/null")
			s.reportPeak(b)
		})
	}
}

func BenchmarkVersion(b *testing.B) {
	const repeat = "for i in $(seq 500); do %s; done >/dev/null"
	newScene(b).timeBoth(b, 500, fmt.Sprintf(repeat, "ralph -version"), fmt.Sprintf(repeat, "bash -c :"))
}

func BenchmarkSize(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		if out, err := exec.Command("sh", "release.sh", dir).CombinedOutput(); err != nil {
			b.Fatalf("%v\n%s", err, out)
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, target := range releaseTargets {
		info, err := os.Stat(dir + "/ralph-" + target)
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(info.Size())/1e6, target+"-MB")
		if info.Size() >= 6_500_000 {
			b.Errorf("the binary for %s has %d bytes", target, info.Size())
		}
	}
}

// BenchmarkDocker counts the container's start and removal too, spread over the iterations.
func BenchmarkDocker(b *testing.B) {
	s := newScene(b)
	// The tests' wrapper round docker would be timed too.
	s.sh(`use docker; use_docker; ln -sf "$(PATH=$HOST_PATH; command -v docker)" "$T/bin/docker"`)
	s.env = append(s.env, "DOCKER_HOST="+os.Getenv("DOCKER_HOST"), "DOCKER_CONFIG="+s.root+"/docker")
	container := s.sh(`docker run -d --network none "$RALPH_TEST_IMAGE" sleep 600 2>/dev/null`)
	defer s.sh("docker rm -f " + container)
	s.timeBoth(b, 50,
		`exits 3 ralph -sandbox -image "$RALPH_TEST_IMAGE" -agent 'echo $RALPH_ITERATION >changed' -n 50`,
		"for i in $(seq 50); do docker exec "+container+" true; done")
}

// BenchmarkBacklog has 16 items of four calls each, which ideally take two rounds at -j 8.
func BenchmarkBacklog(b *testing.B) {
	s := newScene(b)
	s.sh(`use backlog
		backlog "$(seq -f 'Idea %g' 16)"
		program sleeper "sleep 2; $PHASE"
		cp -a .git .ralph ../remote.git ../home`)
	const ours = `ralph run -q -j 8 -agent sleeper
		rm -rf .git .ralph ../remote.git ../prs
		cp -a ../home/.git ../home/.ralph .
		cp -a ../home/remote.git ..`
	s.timeBoth(b, 1, ours, "sleep 16")
}

// BenchmarkScale has ten times the input of its baseline, so a ratio near 10 or below is proportional.
func BenchmarkScale(b *testing.B) {
	b.Run("10000-tasks", func(b *testing.B) {
		s := newScene(b)
		s.sh("stories 10000 >big.json; stories 1000 >small.json")
		s.timeBoth(b, 1, "ralph tasks big.json", "ralph tasks small.json")
	})
	b.Run("1000-items", func(b *testing.B) {
		s := newScene(b)
		s.sh(`seq -f 'Idea %g' 1000 | ralph ideas
			git init -q ../other
			seq -f 'Idea %g' 100 | ralph -C ../other ideas`)
		s.timeBoth(b, 1, "ralph status", "ralph -C ../other status")
	})
}

func BenchmarkAudit(b *testing.B) {
	for name, unit := range map[string]string{
		"product.js":    "function add(a, b) {\n  return sum([a, b], 'plain'); // Both are numbers.\n}\n",
		"suite.test.js": "it('adds', () => {\n  const sum = add(1, 2);\n  expect(sum).toBe(3);\n});\n",
	} {
		b.Run(name, func(b *testing.B) {
			text := strings.Repeat(unit, 50_000)
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				job := auditedJob{}
				job.write(name, text)
				job.doubts()
			}
		})
	}
}
