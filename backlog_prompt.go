package main

import (
	"cmp"
	"maps"
	"path/filepath"
	"strings"
)

// The prompts of a backlog's phases.

// prompt is the backlog's own template for the current phase, or else the built-in one.
func (r *itemRun) prompt() prompt {
	name := r.phase.loop
	file := filepath.Join(r.worker.backlog.dir, "prompts", string(name)+".md")
	p := prompt{name: "built-in"}
	if exists(file) {
		p.name = relative(file)
	}
	p.read = func() (template string, err error) {
		values := r.promptValues()
		template = builtIn("backlog/" + string(name))
		if exists(file) {
			template, err = readText(file)
			if r.worker.backlog.isWreckits() {
				values["wreckit"] = "true"
			}
		}
		template = strings.TrimRight(template, "\n") + embedded("phases.txt")
		if name == phaseCritique {
			template += embedded("verdict.txt")
		}
		if name == phaseImplement && values["feedback"] != "" {
			template += embedded("revise.txt")
		}
		return fill(template, values), err
	}
	return p
}

// promptValues are those that wreckit's templates use, and a few for the texts that ralph appends.
func (r *itemRun) promptValues() map[string]string {
	const longestProgress = 64 << 10
	it := r.item
	m := r.worker.remote
	start, _ := m.repo.git("merge-base", m.base, r.branch.ref())
	values := map[string]string{
		"id":                it.id,
		"title":             it.Title,
		"overview":          it.Overview,
		"section":           cmp.Or(it.Section, "items"),
		"item_path":         r.ws.seenAs(it.dir),
		"branch_name":       r.branch.name,
		"base_branch":       m.baseName,
		"completion_signal": chooseSignals(r.opts.signal, "").complete[0],
		"research":          it.text("research.md"),
		"plan":              it.text("plan.md"),
		"prd":               it.text("prd.json"),
		"progress":          lastBytes(it.text("progress.log"), longestProgress),
		"sdk_mode":          "",
		"skill_context":     "",
		"scope_limits":      "",

		"is_" + string(r.phase.loop): "true",
		"json_id":                    jsonString(it.id),
		"json_branch":                jsonString(r.branch.name),
		"feedback":                   strings.Join(readStories(it).feedback(), "\n\n"),
		"start":                      cmp.Or(start, m.baseName),
	}
	maps.Copy(values, reviewValues(r.ws.job, r.ws.removed, r.lastWords))
	return values
}
