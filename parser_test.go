package main

// Properties and fuzz targets for the readers of TOML and of task lists.

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

// savedForms gives a text as editors and shells save it.
func savedForms(text string) [][]byte {
	wide := func(order binary.ByteOrder, text string) []byte {
		data, _ := binary.Append(nil, order, utf16.Encode([]rune(text)))
		return data
	}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return [][]byte{
		[]byte(text),
		[]byte("\ufeff" + text),
		[]byte(crlf),
		[]byte(strings.ReplaceAll(text, "\n", "\r")),
		wide(binary.LittleEndian, "\ufeff"+crlf),
		wide(binary.BigEndian, "\ufeff"+text),
		wide(binary.LittleEndian, text),
	}
}

func pickFrom(rng *rand.Rand, words ...string) string { return words[rng.IntN(len(words))] }

// awkwardText joins n pieces that each mean something to a parser.
func awkwardText(rng *rand.Rand, n int) string {
	pieces := []string{"a", "word", " ", "\n", "\t", `"`, "'", `\`, "é", "日本", "\x01", "<", "#", "=", "]", "{", ","}
	var text strings.Builder
	for range n {
		text.WriteString(pickFrom(rng, pieces...))
	}
	return text.String()
}

func marshalled(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func wantErrorWith(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("no %q in the error: %v", part, err)
		}
	}
}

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
	const want = `{"basic":"a\t\"b\" é # c","inline":{"a":{"b":"c"},"when":"2026-01-02T03:04:05Z"},` +
		`"list":[1,-2.5,[true,16]],"literal":"C:\\x","long":"one two\"",` +
		`"m":{"n":[{"a":1,"sub":{}},{"sub":{}}],"other":{"b":false}},"quoted key":{"dotted":1000},"raw":"a\\n"}`
	for _, data := range savedForms(everyTOML) {
		root, line, err := parseTOML("f", decodeText(data))
		if err != nil {
			t.Fatal(err)
		}
		if got := marshalled(root); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
		if got := line("m.other.b"); got != 21 {
			t.Errorf("m.other.b is on line %d, not 21", got)
		}
	}
}

func TestTOMLKeysWithDotsAndSignedWords(t *testing.T) {
	root, _, err := parseTOML("f", "n = [+nan, -nan, nan, +inf, -inf]\n[x.y]\na = 1\n[\"x.y\"]\na = 2")
	if got, want := fmt.Sprint(root), "map[n:[NaN NaN NaN +Inf -Inf] x:map[y:map[a:1]] x.y:map[a:2]]"; got != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestTOMLErrors(t *testing.T) {
	deep := "a = " + strings.Repeat("[", 200)
	for text, want := range map[string]string{
		"a = 1\ncheck = go test": "line 2: expected a value",
		"a = \"x\nb = 1":         "line 1: a string is not closed",
		"a = 1\na = 2":           "line 2: a is set twice",
		"[a]\n[a]":               "line 2: the table a is defined twice",
		`a = "\d"`:               "unknown escape",
		"a = 1\n[a.b]":           "already a value",
		"a = “x”":                "straight quotes",
		"a = [1 2]":              "expected ]",
		"a = 1 2":                "unexpected",
		"a: 1":                   "expected =",
		deep:                     "100 levels",
	} {
		_, _, err := parseTOML("f", text)
		wantErrorWith(t, err, "f: line", want)
	}
}

// randomTOML gives a value and one way to write it.
func randomTOML(rng *rand.Rand, depth int) (any, string) {
	kinds := []string{"number", "truth", "basic", "literal"}
	if depth < 3 {
		kinds = append(kinds, "array", "table")
	}
	var parts []string
	switch kind := pickFrom(rng, kinds...); kind {
	case "number":
		n := rng.IntN(2000) - 1000
		return float64(n), fmt.Sprint(n)
	case "truth":
		return true, "true"
	case "basic", "literal":
		text := awkwardText(rng, rng.IntN(8))
		if kind == "literal" && !strings.Contains(text, "'") {
			return text, "'''\n" + text + "'''"
		}
		return text, marshalled(text)
	case "array":
		list := []any{}
		for range rng.IntN(4) {
			value, text := randomTOML(rng, depth+1)
			list = append(list, value)
			parts = append(parts, text+", # note\n")
		}
		return list, "[\n" + strings.Join(parts, "") + "]"
	}
	members := map[string]any{}
	for i := range rng.IntN(4) {
		value, text := randomTOML(rng, depth+1)
		key := fmt.Sprint(i, awkwardText(rng, 2))
		members[key] = value
		parts = append(parts, marshalled(key)+" = "+text)
	}
	return members, "{" + strings.Join(parts, ", ") + "}"
}

func TestRandomTOMLReadsAsWritten(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 2000 {
		value, text := randomTOML(rng, 0)
		want := map[string]any{"a": map[string]any{"b": map[string]any{"c": value}}}
		got, _, err := parseTOML("f", "[a]\nb.c = "+text)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\ngave %v, %v", text, got, err)
		}
	}
}

func FuzzTOML(f *testing.F) {
	f.Add([]byte(everyTOML))
	f.Add([]byte("check = 'x'\n[plan]\nn = 1\n[[sandbox.mounts]]\nhost = 'a'\n" +
		"[sandbox.network]\npolicy = 'deny'\n[agent.claude]\nmodel = 'm'"))
	f.Fuzz(func(t *testing.T, data []byte) {
		root, _, err := parseTOML("f", decodeText(data))
		if err != nil {
			wantErrorWith(t, err, "f: line ")
			return
		}
		file := &configFile{config: &config{}, name: "f", root: root, foreign: amackillopKeys}
		if err = file.read(); err == nil {
			_, err = resolve(file.config.settings, "plan")
		}
		if err != nil {
			wantErrorWith(t, err, "f: ", "hint: ")
		}
	})
}

// randomTask writes one task as a JSON object and as a checkbox.
func randomTask(rng *rand.Rand, id, priority int, finished bool) (entry, checkbox string) {
	status := pickFrom(rng, "todo", "in_progress")
	box := pickFrom(rng, " [ ] ", " [~] ")
	if finished {
		status = pickFrom(rng, "done", "Completed", "passing", "closed")
		box = pickFrom(rng, " [x] ", " [X] ")
	}
	doneKey := pickFrom(rng, "passes", "passed", "complete", "completed", "tested", "done", "status")
	state := pickFrom(rng, fmt.Sprintf("%q:%v", doneKey, finished), fmt.Sprintf(`"status":%q`, status))
	word := []string{"critical", "high", "medium", "low"}[priority]
	rank := pickFrom(rng, fmt.Sprint(priority), fmt.Sprintf(`"P%d"`, priority), marshalled(word))
	titleKey := pickFrom(rng, "title", "name", "story", "description")
	title := "t" + awkwardText(rng, 8)
	entry = fmt.Sprintf(`{"id":%d,%q:%s,"priority":%s,%s}`, id, titleKey, marshalled(title), rank, state)

	bullet := pickFrom(rng, "", "  ", "\t") + pickFrom(rng, "-", "*", "+", "7.")
	after := pickFrom(rng, "", "\nprose", "\n```\n- [ ] no\n```")
	return entry, bullet + box + strings.ReplaceAll(title, "\n", " ") + after
}

func TestRandomListsReadAsWritten(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for range 300 {
		var entries, checkboxes []string
		var done int
		var next string
		least := 99
		total := 1 + rng.IntN(12)
		for id := range total {
			finished := rng.IntN(2) == 0
			priority := rng.IntN(4)
			entry, checkbox := randomTask(rng, id, priority, finished)
			entries = append(entries, entry)
			checkboxes = append(checkboxes, checkbox)
			if finished {
				done++
			} else if priority < least {
				next = fmt.Sprint(id)
				least = priority
			}
		}
		listKey := pickFrom(rng, "userStories", "user_stories", "tasks")
		for _, file := range []struct{ name, text, next string }{
			{"a.json", fmt.Sprintf("{%q:[%s]}", listKey, strings.Join(entries, ",")), next},
			{"a.json", fmt.Sprintf(`{"a":{"tasks":[{}]},"master":{"tasks":[%s]}}`, strings.Join(entries, ",")), next},
			{"a.jsonl", strings.Join(entries, pickFrom(rng, "\n", "\n\n")), next},
			{"a.md", "# P\n" + strings.Join(checkboxes, "\n"), ""},
		} {
			for _, data := range savedForms(file.text) {
				list, err := parseTasks(file.name, decodeText(data))
				if err != nil {
					t.Fatalf("%s\ngave %v", file.text, err)
				}
				got := list.progress()
				if got.Done != done || got.Total != total || list.next(nil).ID != file.next {
					t.Fatalf("%s\ngave %+v, and next %+v", file.text, got, list.next(nil))
				}
			}
		}
	}
}

// randomFence writes a fence that holds a task and some false ends, inside quotes
// and list items. Inside any, it may be left for their end to close.
func randomFence(rng *rand.Rand) string {
	var opening, continuing string
	for range rng.IntN(4) {
		marker := pickFrom(rng, "> ", "- ", "12. ", "*   ")
		opening += marker
		if marker != "> " {
			marker = strings.Repeat(" ", len(marker))
		}
		continuing += marker
	}
	mark := pickFrom(rng, "```", "````", "~~~")
	text := opening + mark + pickFrom(rng, "", "md") + "\n"
	for range rng.IntN(4) {
		text += continuing + pickFrom(rng, "", "    "+mark, "> "+mark, "- "+mark, mark+" x", mark[1:]) + "\n"
	}
	text += continuing + "- [ ] hidden\n"
	if opening == "" || rng.IntN(2) == 0 {
		text += continuing + pickFrom(rng, "", "   ") + mark + "\n"
	}
	return text
}

func TestRandomFencesHideOnlyWhatTheyHold(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	for range 2000 {
		text := randomFence(rng) + "- [ ] a\n\n" + randomFence(rng) + "- [ ] b\n"
		list, err := parseTasks("a.md", text)
		if err != nil || len(list.tasks) != 2 || list.tasks[0].Title != "a" || list.tasks[1].Title != "b" {
			t.Fatalf("%s\ngave %+v, %v", text, list, err)
		}
	}
}

func TestRandomHeadingsOrderTasks(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	for range 500 {
		headings := []string{"Critical", "High Priority", "Priority: Medium", "Low", "Optional"}
		if rng.IntN(2) == 0 {
			headings = []string{"P0", "P1: soon", "Priority 2", "P3 (later)", "Nice to have"}
		}
		order := rng.Perm(len(headings))[:1+rng.IntN(len(headings))]
		text := "# Plan\n"
		for _, rank := range order {
			text += "## " + pickFrom(rng, "", "🔥 ", "2. ") + headings[rank] + "\n"
			text += pickFrom(rng, "", "### Part\n") + fmt.Sprintln("- [ ]", rank)
		}
		list, err := parseTasks("a.md", text)
		if err != nil || list.next(nil).Title != fmt.Sprint(slices.Min(order)) {
			t.Fatalf("%s\ngave %+v, %v", text, list, err)
		}
	}
}

func TestCriteriaAreReadInEveryShape(t *testing.T) {
	for members, want := range map[string][]string{
		`"acceptanceCriteria": ["a", "b\n c"]`:                                {"a", "b c"},
		`"acceptance_criteria": "a"`:                                          {"a"},
		`"Success-Criteria": [{"id": 1, "text": "a"}, {"description": "b"}]`:  {"a", "b"},
		`"steps": [{"step": 1, "description": "b"}], "acceptance": ["a", ""]`: {"a", "b"},
		`"criteria": [null, true, 3, [], {"met": false}], "notes": ["a"]`:     nil,
	} {
		list, err := parseTasks("a.json", `[{"id": "A", `+members+`}]`)
		if err != nil {
			t.Fatal(err)
		}
		if got := list.tasks[0].criteria; !slices.Equal(got, want) {
			t.Errorf("%s gave %q, not %q", members, got, want)
		}
	}
}

func FuzzTasks(f *testing.F) {
	paths, _ := filepath.Glob("testdata/tasks/*")
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []string{"a.json", "a.jsonl", "a.md"} {
			list, err := parseTasks(name, decodeText(data))
			if err != nil {
				wantErrorWith(t, err, name)
				continue
			}
			for _, task := range list.tasks {
				if strings.ContainsAny(task.ID+task.Title+strings.Join(task.criteria, ""), "\t\n\x1b") {
					t.Errorf("%+v would break a row", task)
				}
			}
			if state := list.next(nil).State; state != "" && state != "open" {
				t.Errorf("the next task is %s", state)
			}
		}
	})
}
