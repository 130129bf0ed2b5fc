package main

// Each benchmark times ralph and its baseline in turn, and reports the ratio of
// their medians. docs/benchmarks.md has the command and the results.

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// compare runs two scripts alternately, and returns their median seconds.
func (s *scene) compare(b *testing.B, ours, baseline string) (float64, float64) {
	var times [2][]float64
	for b.Loop() {
		for i, script := range []string{ours, baseline} {
			s.sh("rm -f ../out ../log; sync")
			start := time.Now()
			s.sh(script)
			times[i] = append(times[i], time.Since(start).Seconds())
		}
	}
	median := func(list []float64) float64 { return slices.Sorted(slices.Values(list))[len(list)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times[0])/median(times[1]), "ratio")
	return median(times[0]), median(times[1])
}

func (s *scene) compareEach(b *testing.B, n int, ours, baseline string) {
	a, z := s.compare(b, ours, baseline)
	b.ReportMetric(a*1000/float64(n), "ms")
	b.ReportMetric(z*1000/float64(n), "baseline-ms")
}

func BenchmarkIteration(b *testing.B) {
	for _, c := range []struct{ files, n int }{{100, 300}, {100_000, 30}} {
		b.Run(fmt.Sprint(c.files, "-files"), func(b *testing.B) {
			s := plainScene(b)
			for i := range c.files {
				s.write(fmt.Sprintf("d%d/f%d", i/100, i), fmt.Sprint(i%100))
			}
			s.commit()
			s.program("instant", "echo $$ > changed")
			s.sh("sleep 1; git status")
			s.compareEach(b, c.n, fmt.Sprintf("ralph -agent instant -n %d 2>/dev/null; test $? = 3", c.n),
				fmt.Sprintf("bash -c 'for ((i = 0; i < %d; i++)); do cat PROMPT.md | instant; git rev-parse HEAD; git status --porcelain; done' >/dev/null", c.n))
		})
	}
}

func BenchmarkOutput(b *testing.B) {
	needLinux(b)
	text := strings.Repeat("some ordinary words ", 4)
	event := `{"type":"user","message":{"role":"user","content":[{"type":"tool_result","content":"` + strings.Repeat(text+`\n`, 50) + `"}]}}` + "\n"
	said := `{"type":"assistant","message":{"content":[{"type":"text","text":"` + text + `"},{"type":"tool_use","name":"Bash","input":{"command":"` + text + `"}}]}}` + "\n"
	codex := `{"type":"item.completed","item":{"id":"item_1","type":"command_execution","command":"cat","aggregated_output":"` + strings.Repeat(text+`\n`, 50) + `"}}` + "\n"
	for _, c := range []struct{ name, agent, start, unit, end string }{
		{"plain", "plain", "", text + "\n", completeSignal},
		{"one-line", "plain", "", text, "\n" + completeSignal},
		{"stream-json", "claude", "", said + event, `{"type":"result","result":"` + completeSignal + `"}`},
		{"stream-json-one-line", "claude", `{"type":"result","result":"`, text, `\n` + completeSignal + `"}`},
		{"codex-json", "codex", "", codex, `{"type":"item.completed","item":{"type":"agent_message","text":"` + completeSignal + `"}}` + "\n" + `{"type":"turn.completed"}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := plainScene(b)
			s.write("../stream", c.start+strings.Repeat(c.unit, 200_000_000/len(c.unit))+c.end)
			s.program(c.agent, `exec cat "$T/stream"`)
			s.compareEach(b, 1, "ralph -n 1 -agent "+c.agent+" -notify "+quote(notePeak)+" >/dev/null 2>&1", c.agent+" | tee ../log >/dev/null")
			b.ReportMetric(s.peakMB(), "peak-MB")
		})
	}
}

func BenchmarkVersion(b *testing.B) {
	const loop = "for i in $(seq 500); do %s; done >/dev/null"
	plainScene(b).compareEach(b, 500, fmt.Sprintf(loop, "ralph -version"), fmt.Sprintf(loop, "bash -c :"))
}

func BenchmarkSize(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		equal(b, exec.Command("sh", "release.sh", dir).Run(), nil)
	}
	b.ReportMetric(0, "ns/op")
	for _, target := range targets {
		info, _ := os.Stat(dir + "/ralph-" + target)
		b.ReportMetric(float64(info.Size())/1e6, target+"-MB")
	}
}

// BenchmarkDocker counts the container's start and removal too, spread over the iterations.
func BenchmarkDocker(b *testing.B) {
	const n = 50
	s := plainScene(b).useDocker()
	name := s.sh("rm ../bin/docker; ln -s " + quote(dockerPath()) + " ../bin/docker; docker run -d --network none " + s.flags[2] + " sleep 600")
	defer s.sh("docker rm -f " + name)
	s.compareEach(b, n, fmt.Sprintf("ralph %s -agent 'echo $RALPH_ITERATION > changed' -n %d 2>/dev/null; test $? = 3", quote(s.flags...), n),
		fmt.Sprintf("for i in $(seq %d); do docker exec %s true; done", n, name))
}

// BenchmarkBacklog has 16 items of four calls each, which ideally take two rounds at -j 8.
func BenchmarkBacklog(b *testing.B) {
	s := plainScene(b).withBacklog(numbered(16))
	s.program("sleeper", "sleep 2; "+doPhase)
	s.sh("cp -a .git .ralph ../remote.git ../home")
	s.compareEach(b, 1, "ralph run -q -j 8 -agent sleeper && rm -rf .git .ralph ../remote.git ../prs && cp -a ../home/.git ../home/.ralph . && cp -a ../home/remote.git ..", "sleep 16")
}

// BenchmarkScale has ten times the input of its baseline, so a ratio near 10 or below is proportional.
func BenchmarkScale(b *testing.B) {
	b.Run("10000-tasks", func(b *testing.B) {
		s := plainScene(b)
		s.write("big.json", stories("", 10_000))
		s.write("small.json", stories("", 1000))
		s.compareEach(b, 1, "ralph tasks big.json", "ralph tasks small.json")
	})
	b.Run("1000-items", func(b *testing.B) {
		s := plainScene(b)
		s.write("big", numbered(1000))
		s.write("small", numbered(100))
		s.sh("ralph ideas < big; git init -q ../other; ralph -C ../other ideas < small")
		s.compareEach(b, 1, "ralph status", "ralph -C ../other status")
	})
}
