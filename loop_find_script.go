package main

// What a project's own loop script says of its prompt and its list. The script is read, and never run.

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const (
	loopScriptPattern = `(?i)^(.*ralph.*|loop)\.sh$`
	promptLikePattern = `(?i)(prompt.*|(^|/)ralph)\.(md|txt)$`
)

func loopScripts() (paths []string) {
	for _, dir := range append([]string{"."}, loopFolders()...) {
		paths = append(paths, filesIn(dir, loopScriptPattern)...)
	}
	return keepIf(paths, isLoopScript)
}

// isLoopScript leaves out a script that merely calls ralph, and a loop that has nothing to do with agents.
func isLoopScript(path string) bool {
	const callsRalphPattern = `(?m)(^|&&)\s*(exec +)?([\w.~$/-]*/)?ralph( +[^(\s]|$)`
	text, err := readText(path)
	if err != nil || re(callsRalphPattern).MatchString(text) {
		return false
	}
	if strings.Contains(strings.ToLower(path), "ralph") {
		return true
	}
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) })
	names := append(presetNames(), "agent", "ralph")
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(names, word) })
}

// scriptsPrompt is the prompt that the scripts name, if they name only one besides a planner's.
func scriptsPrompt() []string {
	return ifAlone(keepIf(scriptsFiles(), func(path string) bool {
		return re(promptLikePattern).MatchString(path) && !soundsLikeList(path) && exists(path)
	}))
}

// scriptsList is the list that the scripts name, if they name only one.
func scriptsList() []string {
	files := scriptsFiles()
	lists := keepIf(files, func(path string) bool {
		if !exists(path) { // Unless it is short for another, the script may make it up from its arguments.
			isInFull := func(other string) bool { return strings.HasSuffix(other, "/"+path) }
			return soundsLikeList(path) && !slices.ContainsFunc(files, isInFull)
		}
		list, err := readTasks(path)
		return err == nil && list.hasStates && (soundsLikeList(path) || soundsLikeList(filepath.Dir(path)))
	})
	return keepIf(ifAlone(lists), exists)
}

func ifAlone(paths []string) []string {
	if len(paths) != 1 {
		return nil
	}
	return paths
}

// scriptsFiles lists the files that the scripts name outside their comments and messages.
func scriptsFiles() (paths []string) {
	const remarkPattern = `(?m)^\s*(#.*|echo [^|(\n]*)$`
	for _, script := range loopScripts() {
		text, _ := readText(script)
		// The signs in ${PLAN:-docs/plan.md} and <docs/prompt.md are no part of the name.
		text = strings.NewReplacer(":-", " ", "<", " ").Replace(text)
		for _, name := range namesIn(re(remarkPattern).ReplaceAllString(text, "")) {
			paths = append(paths, findByTail(name, filepath.Dir(script)))
		}
	}
	return distinct(paths)
}

// findByTail finds a file in dir or at the root by the longest end of its path,
// since a script may begin that with a variable or with its author's home. Failing that, it gives the bare name.
func findByTail(name, dir string) string {
	for tail := strings.TrimPrefix(name, "@"); tail != ""; _, tail, _ = strings.Cut(tail, "/") {
		places := []string{filepath.Join(dir, tail), filepath.Clean(tail)}
		if path := firstExisting(keepIf(places, filepath.IsLocal)...); path != "" {
			return path
		}
	}
	return plainName(name)
}
