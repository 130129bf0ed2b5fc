package main

import (
	"cmp"
	"maps"
	"path/filepath"
	"strings"
)

// The prompts of a backlog's phases.

// prompt is the backlog's own template for a phase, or else the built-in one.
func (r *itemRun) prompt(name phaseName) prompt {
	file := filepath.Join(r.worker.backlog.dir, "prompts", string(name)+".md")
	p := prompt{name: "built-in"}
	if exists(file) {
		p.name = relative(file)
	}
	p.read = func() (template string, err error) {
		template = builtIn("backlog/" + string(name))
		if exists(file) {
			template, err = readText(file)
		}
		template = strings.TrimRight(template, "\n") + embedded("phases.txt")
		if name == phaseCritique {
			template += embedded("verdict.txt")
		}
		values := r.variables(name)
		if name == phaseImplement && values["feedback"] != "" {
			template += embedded("revise.txt")
		}
		if exists(file) && r.worker.backlog.isWreckits() {
			values["wreckit"] = "true"
		}
		return fill(template, values), err
	}
	return p
}

// variables are wreckit's, and a few for assets/phases.txt.
func (r *itemRun) variables(name phaseName) map[string]string {
	const longestProgress = 64 << 10
	it := r.item
	m := r.worker.remote
	start, _ := r.worker.repo.git("merge-base", m.base, "refs/heads/"+r.branch)
	values := map[string]string{
		"id":                 it.id,
		"title":              it.Title,
		"overview":           it.Overview,
		"section":            cmp.Or(it.Section, "items"),
		"item_path":          r.ws.seenAs(it.dir),
		"branch_name":        r.branch,
		"base_branch":        m.baseName,
		"completion_signal":  chooseSignals(r.opts.signal, "").complete[0],
		"research":           it.text("research.md"),
		"plan":               it.text("plan.md"),
		"prd":                it.text("prd.json"),
		"progress":           lastBytes(it.text("progress.log"), longestProgress),
		"sdk_mode":           "",
		"skill_context":      "",
		"scope_limits":       "",
		"is_" + string(name): "true",
		"json_id":            jsonString(it.id),
		"json_branch":        jsonString(r.branch),
		"feedback":           readStories(it).feedback(),
		"start":              cmp.Or(start, m.baseName),
	}
	maps.Copy(values, reviewValues(r.ws.job, r.ws.removed, r.lastWords))
	return values
}
