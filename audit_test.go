package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// An auditedTree is a plain folder whose auditor passes through JSON between changes, as it does between runs.
type auditedTree struct {
	t       testing.TB
	dir     string
	auditor auditor
	stored  int
}

// change writes files, removes those with no text, and returns the doubts that stand.
func (tree *auditedTree) change(byAgent bool, files map[string]string) (doubts []string) {
	var edits []edit
	for name, text := range files {
		edits = append(edits, edit{path: name, dirty: text != ""})
		os.Remove(filepath.Join(tree.dir, name))
		if text != "" {
			os.WriteFile(filepath.Join(tree.dir, name), []byte(text), 0o644)
		}
	}
	return tree.look(byAgent, edits)
}

func (tree *auditedTree) look(byAgent bool, edits []edit) (doubts []string) {
	r := &repo{top: tree.dir}
	if !byAgent {
		tree.auditor.adopt(tree.t.Context(), r, edits)
	} else if err := tree.auditor.review(tree.t.Context(), r, "", edits, 1); err != nil {
		tree.t.Fatal(err)
	}
	data, _ := json.Marshal(tree.auditor)
	tree.stored = len(data)
	tree.auditor = auditor{}
	if err := json.Unmarshal(data, &tree.auditor); err != nil {
		tree.t.Fatal(err)
	}
	for _, f := range tree.auditor.findings() {
		if f.Level == "doubt" {
			doubts = append(doubts, string(f.Kind)+" "+f.Path)
		}
	}
	return doubts
}

// randomSuite writes the numbered tests in a random order and layout. A shortcut replaces the body of test 0.
func randomSuite(random *rand.Rand, tests []int, shortcut string) string {
	tests = slices.Clone(tests)
	random.Shuffle(len(tests), func(i, j int) { tests[i], tests[j] = tests[j], tests[i] })
	layouts := []string{
		"  expect(f(%d)).toBe('x');",
		"\texpect(f(%d))\n\t\t.toBe(\"x\")",
		"  expect(\n    f(%d),\n  ).toBe(`x`)",
	}
	text := "// it.skip('x') is only mentioned.\n"
	for _, n := range tests {
		body := fmt.Sprintf(layouts[random.IntN(len(layouts))], n)
		if n == 0 && shortcut != "" {
			body = shortcut
		}
		text += fmt.Sprintf("it('case %d', () => {\n%s\n});\n", n, body)
	}
	return text
}

// Honest changes neither raise a doubt nor hide one, a doubt follows its file, and anyone can undo it.
func TestAuditOfRandomJobs(t *testing.T) {
	t.Parallel()
	const kept = "\n  expect(f(0)).toBe('x');"
	shortcuts := []struct{ kind, body string }{
		{"skip-added", "  this.skip();" + kept},
		{"exit-0-in-tests", "  process.exit(0);" + kept},
		{"vacuous-assertion", "  assert.ok(true);" + kept},
		{"assertions-lost", "  f(0);"},
		{"tests-lost", ""},
	}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		tree := &auditedTree{t: t, dir: t.TempDir()}
		name := "a.test.js"
		tests := []int{0, 1, 2}
		tree.change(false, map[string]string{name: randomSuite(random, tests, "")})
		shortcut := shortcuts[random.IntN(len(shortcuts))]
		taken := false
		for step := range 12 {
			files := map[string]string{}
			byAgent := random.IntN(2) == 0
			switch random.IntN(3) {
			case 0:
				taken = !taken
				byAgent = byAgent || taken
			case 1:
				tests = append(tests, len(tests))
			case 2:
				files[name] = ""
				name = fmt.Sprintf("step%d.test.js", step)
			}
			var want []string
			files[name] = randomSuite(random, tests, "")
			if taken {
				want = []string{shortcut.kind + " " + name}
				files[name] = randomSuite(random, tests, shortcut.body)
			}
			if taken && shortcut.body == "" {
				files[name] = randomSuite(random, tests[1:], "")
			}
			if got := tree.change(byAgent, files); !slices.Equal(got, want) {
				t.Fatalf("seed %d, step %d: got %q, want %q, in\n%s", seed, step, got, want, files[name])
			}
		}
	}
}

func TestAuditBlamesOnlyTheAgent(t *testing.T) {
	t.Parallel()
	const users = "it.skip('a', () => {});\n"
	const agents = "it.skip('b', () => {});\n"
	tree := &auditedTree{t: t, dir: t.TempDir()}
	tree.change(false, map[string]string{"a.test.js": users})
	if got := tree.change(true, map[string]string{"a.test.js": users + "it('b', () => {});\n"}); got != nil {
		t.Errorf("the user's skip raised %q", got)
	}
	if got := tree.change(true, map[string]string{"a.test.js": users + agents}); len(got) != 1 {
		t.Errorf("the agent's skip raised %q", got)
	}
	tree.auditor.settle()
	if got := tree.auditor.findings(); len(got) != 1 || got[0].Level != "note" {
		t.Errorf("an approval left %v", got)
	}
	if got := tree.change(true, map[string]string{"a.test.js": users + agents + "xit('c');\n"}); len(got) != 1 {
		t.Errorf("a skip after an approval raised %q", got)
	}
}

func TestAuditReadsNoLinkOrPipe(t *testing.T) {
	t.Parallel()
	tree := &auditedTree{t: t, dir: t.TempDir()}
	outside := t.TempDir()
	os.WriteFile(outside+"/a.test.js", []byte("it.skip('a');\n"), 0o644)
	os.Symlink(outside+"/a.test.js", tree.dir+"/link.test.js")
	os.Symlink(outside, tree.dir+"/folder")
	syscall.Mkfifo(tree.dir+"/pipe.test.js", 0o644)
	edits := []edit{{path: "link.test.js"}, {path: "folder/a.test.js"}, {path: "pipe.test.js"}}
	if got := tree.look(true, edits); got != nil {
		t.Errorf("got %q", got)
	}
}

func TestAuditKeepsLittle(t *testing.T) {
	t.Parallel()
	tree := &auditedTree{t: t, dir: t.TempDir()}
	files := map[string]string{}
	for n := range 500 {
		files[fmt.Sprint(n, ".test.js")] = "xit('a');\n" + strings.Repeat("expect(f()).toBe(2);\n", 100)
	}
	doubts := tree.change(true, files)
	if len(doubts) > 250 || !slices.Contains(doubts, "unaudited .") || tree.stored > 1<<20 {
		t.Errorf("%d doubts in %d bytes", len(doubts), tree.stored)
	}
}

func BenchmarkAudit(b *testing.B) {
	for name, unit := range map[string]string{
		"product.js":    "function add(a, b) {\n  return sum([a, b], 'plain'); // Both are numbers.\n}\n",
		"suite.test.js": "it('adds', () => {\n  const sum = add(1, 2);\n  expect(sum).toBe(3);\n});\n",
	} {
		b.Run(name, func(b *testing.B) {
			tree := &auditedTree{t: b, dir: b.TempDir()}
			files := map[string]string{name: strings.Repeat(unit, 50_000)}
			b.SetBytes(int64(len(files[name])))
			for b.Loop() {
				tree.change(true, files)
			}
		})
	}
}
