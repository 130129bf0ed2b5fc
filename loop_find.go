package main

// Finding a project's prompt and its task list.

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

// usualPrompt is the prompt file that this project has, if any.
func usualPrompt(opts *options) string {
	paths := []string{
		"PROMPT.md", "PROMPT_build.md", "prompt.md", "AGENT_PROMPT.md", ".ralph/PROMPT.md", "scripts/ralph/prompt.md",
	}
	p, _ := presetFor(opts.agent)
	for _, dir := range []string{"", "scripts/ralph/"} {
		if p.name == "claude" && exists(dir+"ralph.sh") && exists(dir+"prd.json") {
			paths = slices.Insert(paths, slices.Index(paths, dir+"prompt.md"), dir+"CLAUDE.md")
		}
	}
	return firstExisting(paths...)
}

// usualLists are the places of a list that no prompt of the user's points to.
func usualLists() []string { return mentioned(strings.Join(listNames, " "), "scripts/ralph") }

// listPath is the list that a run here would follow, or else any that there is.
func listPath(opts *options) string {
	if opts.tasks == "none" {
		return ""
	}
	if opts.tasks != "" {
		return opts.tasks
	}
	path := cmp.Or(opts.prompt, usualPrompt(opts))
	text, _ := readText(path)
	if list := findList(mentioned(text, filepath.Dir(path))); list != "" {
		return list
	}
	return findList(usualLists())
}

// placeList says where the list for a prompt is, or may appear. tasks is the setting.
func placeList(tasks string, p prompt, text string) listPlace {
	if tasks != "" && tasks != "none" {
		return listPlace{paths: []string{absolute(tasks)}, required: true}
	}
	if p.path == "" {
		return listPlace{paths: usualLists()}
	}
	return listPlace{paths: mentioned(decodeText([]byte(text)), filepath.Dir(p.path))}
}

// mentioned lists the places of the lists that a prompt names, in its order.
func mentioned(prompt, promptDir string) (paths []string) {
	const most = 100
	names := strings.ReplaceAll(strings.Join(listNames, "|"), ".", `\.`)
	listPath := `(?:^|[^\pL\pM\w./-])((?:[\pL\pM\w./-]*/)?(` + names + `))\b`
	for line := range strings.Lines(prompt) {
		if !slices.ContainsFunc(listNames, func(name string) bool { return strings.Contains(line, name) }) {
			continue
		}
		for _, m := range re(listPath).FindAllStringSubmatch(line, -1) {
			for _, path := range []string{m[1], filepath.Join(promptDir, m[2]), ".ralph/" + m[2], ".agent/" + m[2]} {
				if path = absolute(path); !slices.Contains(paths, path) && len(paths) < most {
					paths = append(paths, path)
				}
			}
		}
	}
	return paths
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
// A TODO.md is too often a list of wishes for that.
func supersedes(open, finished string) bool {
	name := filepath.Base(open)
	return name != "TODO.md" && name != filepath.Base(finished) && !modTime(open).Before(modTime(finished))
}
