package main

// Where projects keep their prompts and their lists.

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	usualPrompts = []string{
		"PROMPT.md", "PROMPT_build.md", "prompt.md", "AGENT_PROMPT.md", ".ralph/PROMPT.md", "scripts/ralph/prompt.md",
	}

	// A file of one of these names is the list as soon as the prompt names it.
	listNames = []string{"prd.json", "feature_list.json", "IMPLEMENTATION_PLAN.md", "fix_plan.md", "TODO.md"}
)

// A prompt that has the agent ask a tracker for the next task names that tracker's file.
var trackerFiles = strings.NewReplacer(
	"bd ready", " .beads/issues.jsonl ",
	"task-master next", " .taskmaster/tasks/tasks.json ",
)

const mostNamedFiles = 1000

const (
	promptNamePattern = `(?i)^(ralph[-_]?)?prompt([-_]build)?\.(md|txt)$`
	listLikePattern   = `(?i)(^|[-_@.])(tasks?|todos?|plans?|prd|backlog|stories|features?[-_]list|features)([-_.]|$)`

	// fileNamePattern matches a path in a prompt, which may have placeholders for its folders.
	fileNamePattern    = `[\pL\pM\w./@*{}<>$-]*[\pL\pM\w]\.(?:md|txt|jsonl?|ya?ml)\b`
	placeholderPattern = `\$?\{+[\w.-]+\}+|<[\w-]+>|\$\w+`

	// afterWordsPattern gives what follows the words of a script that puts no space before a name.
	afterWordsPattern = `^.*[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]([\w.@][[:ascii:]]*\.\w+)$`
)

// ownPrompts lists the project's prompts for this agent, the best first.
func ownPrompts(opts *options, isStock func(path string) bool) []string {
	paths := slices.Clone(usualPrompts)
	putBefore := func(other, path string) { paths = slices.Insert(paths, slices.Index(paths, other), path) }

	p, _ := presetFor(opts.agent)
	name := strings.ToUpper(p.name) + ".md"
	if isAgentPrompt("scripts/ralph/" + name) {
		putBefore("scripts/ralph/prompt.md", "scripts/ralph/"+name)
	}
	// At the root, such a file is often notes that merely describe the loop.
	isAtRoot := isAgentPrompt(name)
	if isAtRoot && firstExisting("ralph.sh", "prompt.md") != "" && exists("prd.json") {
		putBefore("prompt.md", name)
	} else if isAtRoot && !exists("scripts/ralph/prd.json") {
		putBefore("scripts/ralph/prompt.md", name)
	}
	for _, dir := range loopFolders() {
		if isAgentPrompt(dir + "/" + name) {
			paths = append(paths, dir+"/"+name)
		}
		paths = append(paths, filesIn(dir, promptNamePattern)...)
	}
	paths = slices.Concat(paths, filesIn(".", promptNamePattern), scriptsPrompt())
	if isAtRoot {
		paths = append(paths, name)
	}
	return slices.DeleteFunc(distinctFiles(paths), isStock)
}

// agentPrompts lists the prompts that are for one agent or another.
func agentPrompts() (paths []string) {
	for _, dir := range append([]string{"."}, loopFolders()...) {
		for _, name := range presetNames() {
			paths = append(paths, filepath.Join(dir, strings.ToUpper(name)+".md"))
		}
	}
	return keepIf(paths, isAgentPrompt)
}

func isAgentFile(path string) bool {
	return slices.Contains(presetNames(), strings.ToLower(strings.TrimSuffix(filepath.Base(path), ".md")))
}

// isAgentPrompt tells a CLAUDE.md or its like that drives a loop from one that holds a project's notes.
func isAgentPrompt(path string) bool {
	text, err := readText(path)
	if err != nil {
		return false
	}
	names := namesIn(text)
	dir := filepath.Dir(path)
	if exists(dir+"/ralph.sh") && exists(dir+"/prd.json") {
		script, _ := readText(dir + "/ralph.sh")
		if strings.Contains(script, filepath.Base(path)) || slices.ContainsFunc(names, hasListName) {
			return true
		}
	}
	lists := keepIf(names, soundsLikeList)
	s := chooseSignals("", text)
	isPlainWords := !strings.ContainsAny(s.complete[0], "<_") // House rules may ask for a DONE too.
	if !s.asked || s.unclear || isPlainWords || len(lists) == 0 {
		return false
	}
	// A root file that names no list of this project's only describes some loop.
	places := slices.Concat(placesOfLists(lists, "."), inOtherFolders(lists), placesOfFiles(lists, "."))
	return dir != "." || firstExisting(places...) != "" || firstExisting("ralph.sh", "scripts/ralph/ralph.sh") != ""
}

// loopFolders are the folders with ralph in their name or a ralph.sh in them, and
// those called ralph one level further down.
func loopFolders() (dirs []string) {
	for _, dir := range folders() {
		if dir != "node_modules" && exists(dir+"/ralph/.") {
			dirs = append(dirs, dir+"/ralph")
		}
		if strings.Contains(strings.ToLower(dir), "ralph") || isLoopScript(dir+"/ralph.sh") {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func folders() (names []string) {
	entries, _ := os.ReadDir(".")
	for _, entry := range keepIf(entries, os.DirEntry.IsDir) {
		names = append(names, entry.Name())
	}
	return names
}

func filesIn(dir, pattern string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() && re(pattern).MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// usualLists are the places of a list that no prompt of the user's points to.
func usualLists() []string {
	return distinct(slices.Concat(placesOfLists(listNames, "scripts/ralph"), inFolders(listNames, "plans")))
}

// furtherLists come after those, and only if they hold tasks, since a PRD.md is often prose.
func furtherLists() []string {
	paths := slices.Concat([]string{"RALPH_TASK.md"}, inOtherFolders(listNames), scriptsList(), []string{"PRD.md"})
	return keepIf(distinctAbsolute(paths), func(path string) bool {
		_, err := readTasks(path)
		return exists(path) && !errors.Is(err, errNoList)
	})
}

// likelyLists are never followed unasked. They are worth a word when there is no other work.
func likelyLists() (paths []string) {
	const listFilePattern = `(?i)^(.*[-_@.])?(tasks?|todos?|plan|prd|backlog)([-_.].*)?\.(md|json|ya?ml)$`
	for _, dir := range append([]string{".", "docs", "tasks", "plans", ".taskmaster/tasks"}, loopFolders()...) {
		paths = append(paths, filesIn(dir, listFilePattern)...)
	}
	ofOtherTools := []string{"specs/*/tasks.md", ".kiro/specs/*/tasks.md", "docs/plans/*.md", ".beads/issues.jsonl"}
	for _, pattern := range ofOtherTools {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return distinctAbsolute(paths)
}

// inOtherFolders finds files of these names in a loop's folder or plans, or else the only one in any folder here.
func inOtherFolders(names []string) []string {
	const notLivePattern = `(?i)archive|backup|example|sample|template|fixture|test|^(old|done|node_modules|vendor)$`
	if paths := inFolders(names, append(loopFolders(), "plans")...); len(paths) > 0 {
		return paths
	}
	dirs := slices.DeleteFunc(folders(), re(notLivePattern).MatchString)
	return ifAlone(distinct(inFolders(keepIf(names, isMadeForLoops), dirs...)))
}

// inFolders lists the files of these names that the folders have.
func inFolders(names []string, dirs ...string) (paths []string) {
	for _, name := range names {
		for _, dir := range dirs {
			paths = append(paths, absolute(filepath.Join(dir, plainName(name))))
		}
	}
	return keepIf(paths, exists)
}

// plainName is a file's name without its folder, or the @ that some put before it.
func plainName(path string) string { return strings.TrimPrefix(filepath.Base(path), "@") }

func hasListName(path string) bool { return slices.Contains(listNames, plainName(path)) }

// isMadeForLoops leaves out TODO.md, which is too often a list of wishes.
func isMadeForLoops(path string) bool { return hasListName(path) && plainName(path) != "TODO.md" }

func soundsLikeList(path string) bool {
	return hasListName(path) || re(listLikePattern).MatchString(filepath.Base(path))
}

func looksLikeYAMLList(path string) bool {
	const listKeyPattern = `(?mi)^(tasks|stories|user_?stories|features):\s*\n(\s*#.*\n)*\s*- `
	text, _ := readText(path)
	return re(listKeyPattern).MatchString(text)
}

// namesIn lists the text files that a prompt names, in its order.
func namesIn(prompt string) (names []string) {
	seen := map[string]bool{}
	for word := range strings.FieldsSeq(trackerFiles.Replace(prompt)) {
		if !strings.Contains(word, ".") {
			continue
		}
		for _, match := range re(fileNamePattern).FindAllString(word, -1) {
			dir, base := filepath.Split(match)
			name := strings.TrimPrefix(dir, "**") + base[strings.LastIndexAny(base, "*{}<>$")+1:]
			if m := re(afterWordsPattern).FindStringSubmatch(name); m != nil && !exists(name) {
				name = m[1]
			}
			if !seen[name] && (len(names) < mostNamedFiles || hasListName(name)) {
				seen[name] = true
				names = append(names, name)
			}
		}
	}
	return names
}

// placesOfLists gives, for each of listNames among names, where that list may be or appear.
func placesOfLists(names []string, promptDir string) (paths []string) {
	const most = 100
	for _, name := range keepIf(names, hasListName) {
		written := filepath.Dir(strings.TrimPrefix(name, "@"))
		for _, dir := range []string{written, promptDir, ".ralph", ".agent"} {
			paths = append(paths, absolute(filepath.Join(dir, plainName(name))))
			if withAt := absolute(filepath.Join(dir, "@"+plainName(name))); exists(withAt) {
				paths = append(paths, withAt)
			}
		}
	}
	paths = distinct(paths)
	return paths[:min(len(paths), most)]
}

// placesOfFiles gives where each of names may be or appear. A placeholder stands for any folder.
func placesOfFiles(names []string, promptDir string) (paths []string) {
	for _, name := range names {
		if filepath.Base(name) == "progress.txt" { // A diary's boxes are history.
			continue
		}
		written := strings.TrimPrefix(name, "@")
		beside := filepath.Join(promptDir, plainName(name))
		if pattern := re(placeholderPattern).ReplaceAllString(written, "*"); strings.Contains(pattern, "*") {
			matches, _ := filepath.Glob(pattern)
			deeper, _ := filepath.Glob(strings.Replace(pattern, "*", "*/*", 1))
			paths = slices.Concat(paths, []string{beside}, matches, deeper)
			continue
		}
		paths = append(paths, cmp.Or(firstExisting(written, name, filepath.Join(promptDir, written), beside), written))
	}
	return distinctAbsolute(paths[:min(len(paths), mostNamedFiles)])
}

// findNamed is the one of places that has the file that a prompt names, if any has.
func findNamed(name string, places []string, p prompt) string {
	if hasListName(name) && re(placeholderPattern).MatchString(name) { // The agent is left to guess at it too.
		places = placesOfLists([]string{name}, filepath.Dir(p.path))
	}
	hasName := func(path string) bool { return plainName(path) == plainName(name) }
	return firstExisting(keepIf(places, hasName)...)
}

// findList is the first of paths that holds a list, or else the first that exists.
func findList(paths []string) string {
	var finished, prose string
	for _, path := range keepIf(paths, exists) {
		list, err := readTasks(path)
		switch {
		case errors.Is(err, errNoList):
			prose = cmp.Or(prose, path)
		case err == nil && list.progress().finished():
			finished = cmp.Or(finished, path)
		case finished == "" || supersedes(path, finished):
			return path
		}
	}
	return cmp.Or(finished, prose)
}

// supersedes reports whether a list with open tasks is new work after a finished one.
func supersedes(open, finished string) bool {
	return isMadeForLoops(open) && plainName(open) != plainName(finished) && !modTime(open).Before(modTime(finished))
}

func hasOpenTasks(path string) bool {
	list, err := readTasks(path)
	return err == nil && slices.ContainsFunc(list.tasks, task.unfinished)
}

func showsNoTasks(path string) bool {
	list, err := readTasks(path)
	return errors.Is(err, errNoList) || err == nil && !list.hasStates
}

// isSpent reports whether a file holds no work. One that cannot be read may hold some.
func isSpent(path string) bool {
	list, err := readTasks(path)
	return errors.Is(err, errNoList) || err == nil && list.owed() == 0
}

func distinctAbsolute(paths []string) (all []string) {
	for _, path := range paths {
		all = append(all, absolute(path))
	}
	return distinct(all)
}

// distinctFiles keeps one name for each file that exists. A link gives a file two,
// and so does a disk that ignores case.
func distinctFiles(paths []string) []string {
	var seen []os.FileInfo
	return keepIf(distinct(paths), func(path string) bool {
		info, err := os.Stat(path)
		if err != nil {
			return exists(path) // Whoever reads a broken link reports it.
		}
		isNew := !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) })
		seen = append(seen, info)
		return isNew
	})
}

func isSameFile(a, b string) bool {
	return exists(a) && exists(b) && len(distinctFiles([]string{a, b})) == 1
}
