package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

// savedAs gives a text as editors and shells save it.
func savedAs(text string) map[string]string {
	wide := func(order binary.ByteOrder, text string) string {
		data, _ := binary.Append(nil, order, utf16.Encode([]rune(text)))
		return string(data)
	}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{"plain": text, "marked": "\ufeff" + text, "CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r"),
		"UTF-16LE": wide(binary.LittleEndian, "\ufeff"+crlf), "UTF-16BE": wide(binary.BigEndian, "\ufeff"+text), "UTF-16 unmarked": wide(binary.LittleEndian, text)}
}

func TestListShapes(t *testing.T) {
	s := newScene(t)
	expected, _ := os.ReadFile("testdata/tasks/expected.tsv")
	for _, row := range strings.Split(strings.TrimSpace(string(expected)), "\n")[1:] {
		want := strings.Split(row, "\t")
		data, _ := os.ReadFile("testdata/tasks/" + want[0])
		for _, text := range savedAs(string(data)) {
			if s.write(want[0], text); want[1] == "error" {
				has(t, s.ralph(1, "tasks", want[0]).stderr, want[0], want[3], "hint: ")
				continue
			}
			next := strings.Replace(`"`+want[3]+`"`, `"none"`, "null", 1)
			has(t, s.ralph(0, "tasks", "-json", want[0]).stdout, fmt.Sprintf(`{"file":%q,"total":%s,"done":%s,"next":%s,"tasks":[`, want[0], want[1], want[2], next))
		}
	}
	has(t, s.ralph(0, "tasks", "duplicate-ids.json").stderr, "US-002 is used more than once")
	has(t, s.ralph(0, "tasks", "passes-status-conflict.json").stderr, "disagree")
}

func TestListDetails(t *testing.T) {
	s := newScene(t)
	for text, want := range map[string]string{
		`[{"id":"a\tb","title":"x\n\u001b[31my\tz caf` + "\xe9\x92" + `"}]`:                                      "open\ta b\tx y z café’\n",
		`[{"id":1,"passes":false,"status":"done"},{"id":2,"passes":"blocked"},{"id":3,"Status":"Done"}]`:         "open\t1\t\nblocked\t2\t\ndone\t3\t\n",
		`{"features":["fast"],"items":[{"story":"s","tested":true},{"name":"n","blocked_reason":"key"}]}`:        "done\t\ts\nblocked\t\tn\n",
		"1. [X] a\n  + [ ] b <!-- c -->\n- [0] no\n- [x](link)\n- [ ] use `<!--`\n* [ ] d\n~~~\n- [ ] no\n~~~\n": "done\t\ta\nopen\t\tb\nopen\t\tuse `<!--`\nopen\t\td\n",
	} {
		s.write("list", text)
		equal(t, s.ralph(0, "tasks", "list").stdout, want)
	}
	for text, want := range map[string]string{strings.Repeat("[", 101): "100 levels", strings.Repeat(" ", maxFile+1): "16 MB", "[\n{},\n]": "line 3", "[{}, 1]": "entry 2"} {
		s.write("list.json", text)
		has(t, s.ralph(1, "tasks", "list.json").stderr, "list.json", want)
	}
}

func TestNoKindOfBoxHidesATask(t *testing.T) {
	s := newScene(t)
	s.write("TODO.md", "- [  ] a\n- [/] b\n- [-] c\n- [>] d\n- [?] e\n- [ x] f\n- [X ] g\n- [✓] h\n- [✅] i\n- [ ! ] j\n- [1] no\n- [P] no\n- [=] k\n- **[ ]** l\n### [*] m\n1.1. [ ] n\n")
	equal(t, s.sh("ralph tasks | cut -f1 | xargs"), "open open open open open done done done done blocked open open open open")
}

func TestRandomListsReadAsWritten(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	pick := func(words ...string) string { return words[rng.IntN(len(words))] }
	for range 300 {
		var entries, boxes []string
		done, next, least := 0, "", 99
		n := 1 + rng.IntN(12)
		for i := range n {
			finished, priority, title := rng.IntN(2) == 0, rng.IntN(4), "t"+randomText(rng, 8)
			state := fmt.Sprintf("%q:%v", pick(doneKeys...), finished)
			if rng.IntN(2) == 0 {
				state = fmt.Sprintf(`"status":%q`, map[bool]string{true: pick("done", "Completed"), false: pick("todo", "in_progress")}[finished])
			}
			rank := pick(fmt.Sprint(priority), fmt.Sprintf(`"P%d"`, priority), `"`+[]string{"critical", "high", "medium", "low"}[priority]+`"`)
			entries = append(entries, fmt.Sprintf(`{"id":%d,%q:%s,"priority":%s,%s}`, i, pick(titleKeys...), encode(title, ""), rank, state))
			boxes = append(boxes, pick("", "  ", "\t")+pick("-", "*", "+", "7.")+map[bool]string{true: pick(" [x] ", " [X] "), false: pick(" [ ] ", " [~] ")}[finished]+oneLine(title)+pick("", "\nprose", "\n```\n- [ ] no\n```"))
			if finished {
				done++
			} else if priority < least {
				next, least = fmt.Sprint(i), priority
			}
		}
		for name, text := range map[string]string{"a.json": fmt.Sprintf("{%q:[%s]}", pick("userStories", "user_stories", "tasks"), strings.Join(entries, ",")), "a.md": "# P\n" + strings.Join(boxes, "\n")} {
			for _, saved := range savedAs(text) {
				list, err := parseTasks(name, decodeText([]byte(saved)))
				equal(t, err, nil)
				equal(t, *list.progress(), progress{done, n})
				equal(t, list.next(nil).ID, when(name == "a.json", next))
			}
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
		for _, name := range []string{"a.json", "a.md"} {
			list, err := parseTasks(name, decodeText(data))
			if err != nil {
				has(t, err.Error(), name)
				continue
			}
			for _, task := range list.tasks {
				lacks(t, task.ID+task.Title, "\t", "\n", "\x1b")
			}
			if state := list.next(nil).State; state != "" {
				equal(t, state, taskOpen)
			}
		}
	})
}

// stories writes a PRD with one open story to a line.
func stories(branch string, n int) string {
	var lines []string
	for i := 1; i <= n; i++ {
		lines = append(lines, fmt.Sprintf(`{"id": "S%d", "title": "Story %[1]d", "passes": false}`, i))
	}
	return fmt.Sprintf("{\"branchName\": %q, \"userStories\": [\n%s\n]}\n", branch, strings.Join(lines, ",\n"))
}

// finishTask does the next story or checkbox.
const finishTask = `echo "$RALPH_TASK" >> work.txt
sed "/\"$RALPH_TASK\",/s/false/true/; s/^- \[ \] $RALPH_TASK\$/- [x] $RALPH_TASK/" "$RALPH_TASKS" > "$T/next" && cat "$T/next" > "$RALPH_TASKS"
`

func listScene(t *testing.T, name, list, script string) *scene {
	s := newScene(t)
	s.write("PROMPT.md", "Work through `"+name+"`.\n")
	s.write(name, list)
	s.commit()
	s.agent(script)
	return s
}

func TestNStoriesCostNCalls(t *testing.T) {
	s := listScene(t, "prd.json", stories("", 3), finishTask+signalLine)
	equal(t, *s.ralph(0, "-json", "-n", "3").stop().Tasks, progress{3, 3})
	has(t, s.prompt(2), s.dir+"/prd.json", "1 of 3", "Next task: S2 Story 2", "refused: 2 of 3 tasks not finished")
	has(t, s.ralph(0).stderr, "all of prd.json is finished")
	s.wantCalls(3)
	has(t, s.ralph(0, "status").stdout, "[##########] 3/3")
	s.stdin = "Explain prd.json."
	s.ralph(0)
	equal(t, s.prompt(4), s.stdin)
	s.ralph(3, "PROMPT.md", "-n", "1", "-check", "echo broken; false")
	has(t, s.prompt(5), "broken")
}

func TestListsUnderAnAgent(t *testing.T) {
	t.Parallel()
	const plan = "- [ ] a\n- [ ] b\n"
	for name, c := range map[string]struct {
		file, list, script string
		exit, calls        int
		note, said         string
	}{
		"broken":          {"prd.json", stories("", 1), "echo '{' > prd.json;" + signalLine, 4, 3, "cannot be read", ""},
		"deleted":         {"TODO.md", plan, "rm -f TODO.md;" + signalLine, 4, 3, "has been deleted", ""},
		"emptied":         {"prd.json", stories("", 2), "echo '[]' > prd.json;" + signalLine, 4, 3, "put back: S1 Story 1, S2", ""},
		"a story dropped": {"prd.json", stories("", 2), `echo '[{"id":"S1","passes":true}]' > prd.json`, 4, 3, "put back: S2", ""},
		"a story split":   {"prd.json", stories("", 1), `[ $n = 1 ] && printf '[{"id":"A","passes":false},\n{"id":"B","passes":false}]' > prd.json && exit` + "\n" + finishTask, 0, 3, "Next task: A", ""},
		"a plan pruned":   {"fix_plan.md", plan, "[ $n = 1 ] && echo '- [ ] b' > fix_plan.md && exit\n" + finishTask, 0, 2, "Next task: b", "pruned from the plan: a"},
		"pruned bare":     {"fix_plan.md", plan, "echo '# Plan' > fix_plan.md;" + signalLine, 0, 1, "", "gates nothing"},
		"a stray fence":   {"TODO.md", "- [x] a\n- [ ] b\n", "printf -- '- [x] a\\n```\\n- [ ] b\\n' > TODO.md", 4, 3, "line 3: this task is in a code fence", ""},
		"coloured":        {"TODO.md", "- [x] a\n\x1b[31m- [ ] b\x1b[0m\n", "true", 4, 2, "Next task: b", ""},
		"prose":           {"TODO.md", "Some day.\n", signalLine, 0, 1, "", "gates nothing"},
		"empty":           {"prd.json", "[]", "true", 4, 2, "", "stalled"},
		"unreadable":      {"prd.json", "{\n,", signalLine, 1, 0, "", "prd.json: line 2"},
		"only blocked":    {"TODO.md", "- [!] call the bank\n- [ ] a\n", finishTask, 4, 1, "", "call the bank (blocked)"},
		"a cycle":         {"prd.json", `[{"id":"A","deps":["B"]},{"id":"B","deps":["A"]}]`, "true", 4, 0, "", "A (needs B)"},
		"set aside":       {"TODO.md", plan, `touch f$n; [ "$RALPH_TASK" = a ] && exit` + "\n" + finishTask, 4, 6, "Next task: a", "a (set aside)"},
	} {
		t.Run(name, func(t *testing.T) {
			s := listScene(t, c.file, c.list, c.script)
			has(t, s.ralph(c.exit).stderr, c.said)
			has(t, s.prompt(2), c.note)
			s.wantCalls(c.calls)
		})
	}
}

func TestOnlyAMentionedListGates(t *testing.T) {
	s := newScene(t)
	s.write("TODO.md", "- [ ] a\n")
	s.agent(signalLine)
	s.ralph(0)
	s.ralph(3, "-n", "1", "-tasks", "TODO.md")
	s.write("PROMPT.md", "See TODO.md and not MY_fix_plan.md.")
	s.ralph(3, "-n", "1")
	s.ralph(0, "-tasks", "none")
	s.write("PROMPT.md", "Write fix_plan.md.")
	s.agent("mkdir -p .agent; echo '- [ ] a' > .agent/fix_plan.md;" + signalLine)
	has(t, s.ralph(3, "-n", "1").stderr, "1 of 1 task not finished")
}

func TestAFinishedListHidesNoOpenOne(t *testing.T) {
	s := newScene(t)
	s.sh("rm PROMPT.md; ralph init; echo '- [x] old' > IMPLEMENTATION_PLAN.md; echo '- [ ] some day' > TODO.md")
	s.write("prd.json", stories("", 1))
	s.agent(finishTask)
	s.ralph(0)
	s.wantCalls(1)
	s.sh("rm PROMPT_build.md")
	s.ralph(0)
	s.wantCalls(1)
	s.write("IMPLEMENTATION_PLAN.md", "- [ ] new\n")
	s.ralph(0)
	s.wantCalls(2)
	s.sh("echo '- [ ] stale' > fix_plan.md; touch -t 202001010000 fix_plan.md")
	s.ralph(0)
	s.wantCalls(2)
}

func TestAListIsFoundInAFolderOfAnyName(t *testing.T) {
	s := newScene(t)
	s.write("PROMPT.md", "Do pläne/TODO.md")
	s.write("pläne/TODO.md", "- [ ] a\n")
	has(t, s.ralph(0, "-dry-run").stdout, "list pläne/TODO.md")
}
