package main

// Properties and fuzz targets for all that ralph parses, starting with TOML and task lists.

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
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
  [true, 16],
]
inline = { a.b = 'c', when = "2026-01-02T03:04:05Z" }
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

func TestTOMLKeysWithDots(t *testing.T) {
	root, _, err := parseTOML("f", "[x.y]\na = 1\n[\"x.y\"]\na = 2")
	if got, want := fmt.Sprint(root), "map[x:map[y:map[a:1]] x.y:map[a:2]]"; got != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestTOMLErrors(t *testing.T) {
	deep := "a = " + strings.Repeat("[", 200)
	for text, want := range map[string]string{
		"a = 1\ncheck = go test": "line 2: expected a value",
		"a = \"x\nb = 1":         "line 1: a string is not closed",
		"a = 1\na = 2":           "line 2: a is set twice",
		"[a]\nb = 1\n[a]\nb = 2": "line 4: a.b is set twice",
		"[a]\n[[a]]":             "line 2: a is set twice",
		"a = 2026-01-02":         "line 1: expected a value",
		"a = 0x10":               "line 1: expected a value",
		`a = """x"`:              "line 1: a string is not closed",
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

func TestNoOpenBoxIsOverlooked(t *testing.T) {
	rng := rand.New(rand.NewPCG(6, 6))
	for range 2000 {
		lead := pickFrom(rng, "", "- ", "1.1 ", "- T2 ", "| a | ", "> ", "Status: ", "**", "<!--\n--> ", "`a` ")
		box := pickFrom(rng, "[ ]", "[  ]", "[\u00a0]", `\[ \]`)
		text := "- [x] a\n" + lead + box + pickFrom(rng, "", " b", "(c)", " |") + "\n- [x] d\n"
		list, err := parseTasks("a.md", text)
		if err != nil || list.owed() != 1 {
			t.Fatalf("%s\ngave %+v, %v", text, list, err)
		}
	}
}

func TestOnlyARepeatedKeyIsRefused(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 7))
	for range 2000 {
		value, _ := randomTOML(rng, 0)
		member := marshalled(awkwardText(rng, 4)) + ":" + marshalled(value)
		if err := checkKeys("f", "[{"+member+"}, {"+member+"}]", 1); err != nil {
			t.Fatalf("%s\ngave %v", member, err)
		}
		wantErrorWith(t, checkKeys("f", "[{"+member+",\n"+member+"}]", 1), "f: line 2", "twice")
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

// flagInHelp matches a flag's line in "ralph help": its names, and what stands for its value.
var flagInHelp = regexp.MustCompile(`(?m)^  (-[\w-]+(?:, -[\w-]+)*)( \S+)?  `)

type documentedFlag struct {
	names      []string
	takesValue bool
}

func documentedFlags(t *testing.T) []documentedFlag {
	help := newScene(t).sh("ralph help")
	matches := flagInHelp.FindAllStringSubmatch(help, -1)
	if len(matches) == 0 || len(matches) != strings.Count(help, "\n  -") {
		t.Fatalf("could read only %d flags in:\n%s", len(matches), help)
	}
	var flags []documentedFlag
	for _, match := range matches {
		if match[1] == "-sandbox" {
			continue // Its value is optional, so the word after it matters.
		}
		names := strings.Split(match[1][1:], ", -")
		flags = append(flags, documentedFlag{names, match[2] != ""})
	}
	return flags
}

func TestFlagsReadTheSameInAnyFormAndOrder(t *testing.T) {
	t.Parallel()
	flags := documentedFlags(t)
	rng := rand.New(rand.NewPCG(5, 5))
	pick := func(list ...string) string { return list[rng.IntN(len(list))] }
	for range 500 {
		var args, wantWords []string
		var want []setting
		for range rng.IntN(8) {
			value := pick("", "-") + awkwardText(rng, rng.IntN(4))
			f := flags[rng.IntN(len(flags))]
			name := pick("-", "--") + pick(f.names...)
			switch form := pick("word", "apart", "joined"); {
			case form == "word":
				args = append(args, "w"+value)
				wantWords = append(wantWords, "w"+value)
				continue
			case !f.takesValue:
				args = append(args, name)
				value = "true"
			case form == "apart":
				args = append(args, name, value)
			default:
				args = append(args, name+"="+value)
			}
			want = append(want, setting{name: f.names[0], value: value})
		}
		got, words, err := parseArgs(args)
		sameSetting := func(a, b setting) bool { return a.name == b.name && a.value == b.value }
		if err != nil || !slices.EqualFunc(got, want, sameSetting) || !slices.Equal(words, wantWords) {
			t.Fatalf("%q gave %v, %q, %v", args, got, words, err)
		}
	}
}

func TestNoIdeaIsLost(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(4, 4))
	pieces := []string{"a", "word", " ", `"`, "'", `\`, "é", "日本", "<", "#", "=", "]", "{", ","}
	forms := []string{
		"%s\n",
		"- %s\n",
		"3. %s\n  more\n",
		"* [ ] %s\n\n",
		"## %s\nA paragraph.\n\n",
		"## %s\n\n```\n- code\n```\n\n",
	}
	for range 500 {
		var text strings.Builder
		var want []string
		for i := range rng.IntN(8) {
			title := fmt.Sprint("t", i)
			for range 5 {
				title += pieces[rng.IntN(len(pieces))]
			}
			title += "z"
			want = append(want, title)
			fmt.Fprintf(&text, forms[rng.IntN(len(forms))], title)
		}
		ideas, _, err := parseIdeas("ideas", text.String())
		if err != nil {
			t.Fatalf("%s\ngave %v", &text, err)
		}
		if !slices.EqualFunc(ideas, want, func(got idea, title string) bool { return got.Title == title }) {
			t.Fatalf("%s\ngave %q", &text, ideas)
		}
	}
}

// Properties of the decoders, and of the reader of reset times.

const doneSignal = "<promise>COMPLETE</promise>"

func TestStatedReset(t *testing.T) {
	utc := time.Date(2026, 12, 25, 10, 30, 20, 0, time.UTC)
	west := utc.In(time.FixedZone("west", -8*60*60))
	for _, c := range []struct {
		text string
		now  time.Time
		want string
	}{
		{"resets 12:22pm (UTC)", utc, "2026-12-25T12:22:00Z"},
		{"resets 12:22pm (UTC)", west, "2026-12-25T12:22:00Z"},
		{"resets 3am", utc, "2026-12-26T03:00:00Z"},
		{"resets 3am", west, "2026-12-25T11:00:00Z"},
		{"resets Dec 28, 9:42pm (UTC)", utc, "2026-12-28T21:42:00Z"},
		{"try again at 12:18 PM.", utc, "2026-12-25T12:18:00Z"},
		{"try again at 10:30 AM.", utc, "2026-12-25T10:30:00Z"},
		{"try again at Jan 1st, 2027 9:45 PM.", utc, "2027-01-01T21:45:00Z"},
		{"try again in 1 day 2 hours 5 minutes", utc, "2026-12-26T12:35:20Z"},
		{"reset in 2 hours and 5 minutes", utc, "2026-12-25T12:35:20Z"},
		{"Please retry in 40.5s", utc, "2026-12-25T10:31:00Z"},
		{"usage limit reached|1798201358", utc, "2026-12-25T12:22:38Z"},
		{"try again later", utc, "0001-01-01T00:00:00Z"},
	} {
		if got := statedReset(c.text, c.now).UTC().Format(time.RFC3339); got != c.want {
			t.Errorf("%q at %v: got %s, want %s", c.text, c.now, got, c.want)
		}
	}
}

func quietListener(p preset) *listener {
	return newListener(p, request{words: func([]byte) {}, doing: func(string) {}, warn: func(string) {}})
}

// decodeInPieces feeds a stream to a decoder in pieces of random sizes.
func decodeInPieces(p preset, stream []byte, lineMax int, rng *rand.Rand) reply {
	l := quietListener(p)
	l.lines.max = lineMax
	for len(stream) > 0 {
		n := 1 + rng.IntN(min(len(stream), 100))
		l.Write(stream[:n])
		stream = stream[n:]
	}
	l.close()
	return l.reply
}

func TestFinalMessageSurvivesAnySplitAndLength(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		text := awkwardText(rng, rng.IntN(3000)) + "\n" + doneSignal
		encoded, _ := json.Marshal(text)
		line := fmt.Appendf(nil, `{"result":%s,"type":"result"}`+"\n", encoded)

		if got := decodeInPieces(presets[0], line, 1<<20, rng).message; got != text {
			t.Fatalf("got %q, want %q", got, text)
		}
		if got := decodeInPieces(presets[0], line, 512, rng).message; !strings.HasSuffix(got, "\n"+doneSignal) {
			t.Fatalf("%q has lost its end: %q", text, got)
		}
	}
}

func TestRewindForgetsEverything(t *testing.T) {
	l := quietListener(presets[0])
	l.Write([]byte(`{"type":"result","is_error":true,"api_error_status":429}` + "\n"))
	for range 4 {
		l.Write([]byte(strings.Repeat("{", 1<<20)))
	}
	l.rewind()
	l.Write([]byte(`{"type":"system"}`))
	l.close()
	if l.reply.status != 0 || l.reply.result != noResult || l.watch.stage != agentWorking {
		t.Errorf("it remembers %+v, at stage %v", l.reply, l.watch.stage)
	}
}

func wantSoundDecoding(t *testing.T, p preset, stream []byte) {
	rng := rand.New(rand.NewPCG(1, 2))
	got := decodeInPieces(p, stream, 1<<20, rng)
	if again := decodeInPieces(p, stream, 1<<20, rng); again.message != got.message {
		t.Fatalf("%s: the split changed %q to %q", p.name, got.message, again.message)
	}
	decodeInPieces(p, stream, 64, rng)

	a := &agent{preset: p}
	if a.judge(got, 0, "", time.Now()).ending == succeeded && (got.failure != "" || got.message == "") {
		t.Fatalf("%s succeeded with the error %q and the message %q", p.name, got.failure, got.message)
	}
	// Control characters are dropped before the search, so they may split a signal.
	mayHoldSignal := regexp.MustCompile(`<promise>|[\x00-\x08\x0b-\x1f\x7f-\x9f]`).MatchString(got.message)
	if found, _ := findClaim(got.message, got.message, []string{doneSignal}); found != "" && !mayHoldSignal {
		t.Fatalf("found a claim in %q", got.message)
	}
}

func readCaptures(t testing.TB, prefix string) [][]byte {
	paths, _ := filepath.Glob("testdata/transcripts/" + prefix + "*")
	var captures [][]byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		captures = append(captures, data)
	}
	return captures
}

func TestEveryDecoderOnEveryCapture(t *testing.T) {
	captures := readCaptures(t, "")
	if len(captures) <= 30 {
		t.Fatalf("there are only %d captures", len(captures))
	}
	for _, capture := range captures {
		for _, p := range presets {
			wantSoundDecoding(t, p, capture)
		}
	}
}

// FuzzDecoders starts from pairs of captured events, since whole captures make it slow.
func FuzzDecoders(f *testing.F) {
	shortEvent := regexp.MustCompile(`(?m)^\{.{0,1000}\n`)
	for i, p := range presets {
		captures := readCaptures(f, p.name+"-")
		if len(captures) == 0 {
			captures = readCaptures(f, "claude-success")
		}
		for _, capture := range captures {
			for pair := range slices.Chunk(shortEvent.FindAllString(string(capture), -1), 2) {
				f.Add(uint8(i), []byte(strings.Join(pair, "")))
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, stream []byte) {
		wantSoundDecoding(t, presets[int(which)%len(presets)], stream)
	})
}

// An auditedJob has a revision for each file that it has seen.
type auditedJob map[string]*revision

// write gives a file a new text, or removes it.
func (job auditedJob) write(name, text string) {
	if job[name] == nil {
		job[name] = &revision{path: name}
	}
	rev := job[name]
	rev.new = nil
	if room := maxMarksInMemory; text != "" {
		rev.new, _ = readMarks(name, strings.NewReader(text), &room)
	}
	if rev.isFullest() {
		rev.fullest = rev.new
	}
}

func (job auditedJob) doubts() (doubts []string) {
	for _, f := range audit(slices.Collect(maps.Values(job))) {
		if f.Level == levelDoubt {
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
		name := "a.test.js"
		tests := []int{0, 1, 2}
		job := auditedJob{}
		job.write(name, randomSuite(random, tests, ""))
		job[name].old = job[name].new
		shortcut := shortcuts[random.IntN(len(shortcuts))]
		taken := false
		for step := range 12 {
			switch random.IntN(3) {
			case 0:
				taken = !taken
			case 1:
				tests = append(tests, len(tests))
			case 2:
				job.write(name, "")
				name = fmt.Sprintf("step%d.test.js", step)
			}
			var want []string
			text := randomSuite(random, tests, "")
			job.write(name, text)
			if taken {
				want = []string{shortcut.kind + " " + name}
				text = randomSuite(random, tests, shortcut.body)
			}
			if taken && shortcut.body == "" {
				text = randomSuite(random, tests[1:], "")
			}
			job.write(name, text)
			if got := job.doubts(); !slices.Contains(got, first(want)) && len(got)+len(want) > 0 {
				t.Fatalf("seed %d, step %d: got %q, want %q, in\n%s", seed, step, got, want, text)
			}
		}
	}
}

func TestLinesThatAreOnlyMovedOrLaidOutAnewAreNotLost(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var rows []string
		for n := range 2 + random.IntN(8) {
			rows = append(rows, fmt.Sprintf("(%d, 'row%d'),", 100+n, n))
		}
		old := strings.Join(rows, "\n")
		random.Shuffle(len(rows), reflect.Swapper(rows))
		layout := strings.NewReplacer("'", `"`, "(", "(\n\t", ", ", ",\r\n  ")

		var kept, changed lineDiff
		kept.add("a", old, layout.Replace(strings.Join(rows[1:], " ")))
		kept.add("b", "", rows[0])
		if lost := kept.lost(); len(lost) > 0 {
			t.Fatalf("seed %d: %v", seed, lost)
		}
		changed.add("a", old, strings.Join(rows[1:], "\n")+"\n# "+rows[0])
		if lost := changed.lost(); len(lost) != 1 || lost[0].text != rows[0] {
			t.Fatalf("seed %d: lost %v, want %s", seed, lost, rows[0])
		}
	}
}
