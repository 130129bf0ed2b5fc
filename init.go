package main

// ralph init writes the starter files for one way of working.

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A starter is a file that init writes.
type starter struct {
	path, text string
	data       bool // The file will hold the user's own content, so even -force keeps it.
}

// initSums has the sum of each file as init last wrote it, by absolute path.
type initSums map[string]string

const initSumsFile = "init.json"

// releasedSums are those of the prompts that the first release wrote, by file name.
// They are needed where init.json is missing, as it is in every clone.
var releasedSums = map[string]string{
	"PROMPT_build.md": "f23da7a47dbb7e529f5368ebecb4e15a6defe2be3f5de866fb9421024f159f82",
	"PROMPT_plan.md":  "8aa5664ce4ea1801c332ec07cc86bc6ca39dc117e1271c9c35461d82cabeb657",
	"critic.md":       "2f9ecf50f8cfa6b43eb4fc790b286b276eae7e42712fe4c99aa8d9ea5f9719f4",
	"AGENT_PROMPT.md": "0f9a9b970aae6a6998f1c5c842704c30231cf5669a27006d728c2dd540542c6e",
	"research.md":     "716af453027cb8e49ce617e53b5ecb67f34bfcef929656be423bf0e5b503ff08",
	"plan.md":         "497d256b1cd6903807012c418aaf9f6c7b57a0c0e00366745a0c59a7fb15c702",
	"implement.md":    "516c1c466a56a943ff2c4a8e26ee095c4fe5ad6a3aabbd157903508487d11d7a",
	"critique.md":     "90d8ade59961fef406e45bbcbea64bd2888e9392157b702b746a0903f72a1e85",
}

var initKinds = []string{"plan", "prd", "todo", "backlog"}

// takeInitFolder moves the folder that init's words may end in to -C.
func takeInitFolder(c *cli) {
	if last := len(c.words) - 1; last >= 0 && !slices.Contains(initKinds, c.words[last]) {
		c.opts.dir = pathFrom(c.opts.dir, c.words[last])
		c.words = c.words[:last]
	}
}

func initCommand(c *cli) error {
	list, next := starters(c, first(c.words))
	sums := readInitSums(c)
	for _, s := range list {
		if own := hiddenBy(c, s, sums); own != "" {
			c.out.say("left out %s, which would hide your prompt %s", s.path, own)
			next = "type: ralph -dry-run, to see what a run would use"
			continue
		}
		if err := writeStarter(c, s, sums); err != nil {
			return err
		}
	}
	if cmp.Or(c.opts.check, starterValues(c)["test"]) == "" {
		c.out.say("found no test command; a run will look again, or you can set check in ralph.toml")
	}
	c.out.say("next, %s", next)
	return nil
}

// hiddenBy is the project's own prompt, for any agent, that a run would take s for.
func hiddenBy(c *cli, s starter, sums initSums) string {
	place := slices.Index(usualPrompts, s.path)
	if place < 0 || exists(s.path) {
		return ""
	}
	isOurs := func(path string) bool { return !starter{path: path}.edited(sums) || isStockPrompt(c, path) }
	own := first(append(ownPrompts(c.opts, isOurs), agentPrompts()...))
	if slices.Contains(usualPrompts[:place], own) {
		return ""
	}
	return own
}

// isStockPrompt reports whether a file is the build prompt, just as some release's init wrote it.
func isStockPrompt(c *cli, path string) bool {
	stock := starter{path: "PROMPT_build.md", text: builtIn("build")}
	return absolute(path) == absolute(stock.path) && exists(path) && !stock.edited(readInitSums(c))
}

// writtenByInit gives the absolute paths of the files that init has written here, edited since or not.
func writtenByInit(c *cli) []string {
	sums := readInitSums(c)
	paths := slices.Collect(maps.Keys(sums))
	for _, s := range allStarters(c) {
		if !s.edited(sums) {
			paths = append(paths, absolute(s.path))
		}
	}
	return paths
}

// allStarters has those of every way of working and every agent, since nothing records which init was for.
func allStarters(c *cli) []starter {
	all := []starter{cursorStarter(c)}
	for _, kind := range initKinds {
		list, _ := starters(c, kind)
		all = append(all, list...)
	}
	return all
}

// writeStarter replaces a file only with -force, and then keeps a copy if it was edited.
func writeStarter(c *cli, s starter, sums initSums) error {
	if exists(s.path) && (s.data || !c.opts.force) {
		c.out.say("kept %s", s.path)
		return nil
	}
	if c.opts.dryRun {
		c.out.say("would write %s", s.path)
		return nil
	}
	if s.edited(sums) {
		backup := unusedName(s.path + ".bak")
		if err := os.Rename(s.path, backup); err != nil {
			return err
		}
		c.out.say("yours is now %s", backup)
	}
	if err := writeFile(s.path, []byte(s.text), 0o644); err != nil {
		return err
	}
	c.out.say("wrote %s", s.path)

	sums[absolute(s.path)] = digest(strings.NewReader(s.text))
	if err := privateDir(c.repo.own("")); err != nil {
		return err
	}
	return writeFile(c.repo.own(initSumsFile), encode(sums, " "), 0o600)
}

// readInitSums gives no sums if they cannot be read. That is safe, because more
// files then count as edited.
func readInitSums(c *cli) initSums {
	var sums initSums
	if err := readJSON(c.repo.own(initSumsFile), &sums); err != nil || sums == nil {
		return initSums{}
	}
	return sums
}

// edited reports whether the file differs both from s and from what init once wrote.
func (s starter) edited(sums initSums) bool {
	data, err := readFile(s.path)
	if err != nil {
		return exists(s.path)
	}
	wasReleased := matchesDigest(data, releasedSums[filepath.Base(s.path)])
	return string(data) != s.text && !wasReleased && !matchesDigest(data, sums[absolute(s.path)])
}

// starters gives the files of one way of working, and what to type next.
func starters(c *cli, kind string) (list []starter, next string) {
	const writeRequirements = "write down what you want, then type: ralph prd THAT_FILE"
	values := starterValues(c)
	template := func(name string) string { return fill(embedded("init/"+name), values) }

	list = []starter{{path: "ralph.toml", text: template("ralph.toml"), data: true}}
	if p, _ := presetFor(c.opts.agent); p.name == "cursor" {
		list = append(list, cursorStarter(c))
	}
	switch kind {
	case "prd":
		const ignored = "/.gitignore\n/prd.json\n/progress.txt\n/init.sh\n/archive/\n"
		list = append(list,
			starter{path: "AGENTS.md", text: template("AGENTS.md"), data: true},
			starter{path: "AGENT_PROMPT.md", text: buildPromptFor(".ralph/prd.json", ".ralph/progress.txt")},
			starter{path: ".ralph/.gitignore", text: ignored, data: true},
			starter{path: ".ralph/progress.txt", text: "# Ralph Progress Log\n", data: true},
		)
		return list, writeRequirements
	case "todo":
		prompt := template("objective.md") + buildPromptFor(".agent/TODO.md", ".agent/NOTES.md")
		list = append(list,
			starter{path: "prompt.md", text: prompt},
			starter{path: "critic.md", text: builtIn("critic")},
			starter{path: ".agent/TODO.md", text: template("TODO.md"), data: true},
			starter{path: ".agent/NOTES.md", text: "# Notes\n", data: true},
			starter{path: ".agent/STATUS.md", text: "# Status\n", data: true},
		)
		return list, "add tasks to .agent/TODO.md, then type: ralph"
	case "backlog":
		return append(list, backlogStarters(c.repo.top)...), "type: ralph ideas < YOUR_IDEAS && ralph run"
	}
	list = append(list,
		starter{path: "AGENTS.md", text: template("AGENTS.md"), data: true},
		starter{path: "PROMPT_plan.md", text: builtIn("plan")},
		starter{path: "PROMPT_build.md", text: builtIn("build")},
	)
	return list, writeRequirements + " (or put it in specs/ and type: ralph plan)"
}

func cursorStarter(c *cli) starter {
	return starter{path: ".cursor/rules/ralph.mdc", text: fill(embedded("init/cursor.mdc"), starterValues(c))}
}

// starterValues gives what the templates in assets/init are filled with. What the
// user typed comes before what was detected.
func starterValues(c *cli) map[string]string {
	told := c.opts.project
	found := detect(cwd())
	test := cmp.Or(told.test, found.test)
	if told.test == "" && c.opts.flagged("check") != "" {
		test = c.opts.check
	}
	build := cmp.Or(told.build, found.build)
	lint := cmp.Or(told.lint, found.lint)

	inTOML := func(text string) string {
		if text == "" {
			return ""
		}
		return jsonString(text)
	}
	return map[string]string{
		"name":        cmp.Or(told.name, filepath.Base(cwd())),
		"description": told.description,
		"test":        test,
		"build":       build,
		"lint":        lint,
		"check":       inTOML(cmp.Or(c.opts.flagged("check"), joinNonEmpty(" && ", build, lint, test))),
		"agent":       inTOML(c.opts.flagged("agent")),
		"sandbox":     c.opts.flagged("sandbox"),
	}
}

// buildPromptFor gives the built-in build prompt, with other names for its two files.
func buildPromptFor(list, notes string) string {
	names := strings.NewReplacer("IMPLEMENTATION_PLAN.md or prd.json", list, "progress.txt", notes)
	return names.Replace(builtIn("build"))
}
