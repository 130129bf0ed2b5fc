package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestReferenceMatchesTheTables(t *testing.T) {
	page, _ := os.ReadFile("docs/reference.md")
	want := map[string][]string{}
	for _, c := range commands() {
		want["Commands"] = append(want["Commands"], fmt.Sprintf("| `%s` | %s |", strings.ReplaceAll(join(" ", c.name, c.args), "|", `\|`), c.about))
	}
	for _, f := range defaults().flags() {
		if f.only == "config" {
			want["Keys without a flag"] = append(want["Keys without a flag"], fmt.Sprintf("| `%s` | %s |", f.names, f.help))
		} else {
			want["Flags"] = append(want["Flags"], fmt.Sprintf("| `%s` | %s |", f.synopsis(), f.meaning()))
		}
	}
	for heading, rows := range want {
		_, section, _ := strings.Cut(string(page), "# "+heading+"\n")
		if got := re("(?m)(^\\| `.*\n)+").FindString(section); got != strings.Join(rows, "\n")+"\n" {
			t.Errorf("the table under %q should be:\n%s", heading, strings.Join(rows, "\n"))
		}
	}
	for reason, exit := range exitCodes {
		has(t, re(fmt.Sprintf(`(?m)^\| %d \|.*`, exit)).FindString(string(page)), "`"+string(reason)+"`")
	}
}

// TestRecipes runs each block marked sh, with stand-ins for the agents, make and gh.
func TestRecipes(t *testing.T) {
	t.Parallel()
	need(t, installed("jq") && installed("parallel"), "jq and GNU parallel")
	page, _ := os.ReadFile("docs/recipes.md")
	blocks := re("(?s)## ([^\n]*)\n[^`]*?(?:`[^`\n]+`[^`]*?)*```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	equal(t, len(blocks), strings.Count(string(page), "```sh\n"))
	for _, block := range blocks {
		t.Run(block[1], func(t *testing.T) {
			s := backlogScene(t, numbered(2))
			s.write("BACKLOG.md", "Another idea\n")
			s.sh("git add -A; git commit -qm backlog; git push -qu origin main; mv ../bin/gh ../gh")
			s.program("gh", `[ $1 = issue ] && exec echo '[{"title": "From an issue", "body": ""}]'; exec "$T/gh" "$@"`)
			s.program("make", "test -f fixed")
			s.program("claude", "{ "+countCall+`[ -n "$RALPH_ITEM" ] && [ $RALPH_PHASE != implement ] || touch fixed; `+doPhase+`} >/dev/null
printf '%s\n' '{"type":"result","total_cost_usd":0.5,"result":"{\"status\":\"approved\"}\nPROMISE COMPLETE"}'`)
			s.sh("set -e\n" + block[2])
			equal(t, s.calls() > 0, true)
		})
	}
}
