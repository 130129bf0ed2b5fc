package main

// A run reads its config once, so an agent cannot loosen the check that it is
// under. This guard keeps it from loosening the next run's.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

var (
	// Setting one of these for the first time can only make a run stricter.
	tighteningKeys = []string{"check", "protect", "review", "strict", "sandbox", "network"}
	looseningKeys  = []string{"until", "tasks", "no-sandbox", "image", "mount", "env"}
	repeatableKeys = []string{"protect", "mount", "env"}
)

// A configGuard is stored for each folder that ralph has run in.
type configGuard struct {
	Version  int   `json:"version"`
	Running  bool  `json:"running"` // If this is found set, the run was killed.
	Settings guard `json:"settings"`

	repo *repo
	file string
}

// guardConfig fails if a guarded setting has changed during an earlier run.
func guardConfig(c *cli) (*configGuard, error) {
	g := &configGuard{repo: c.repo, file: folderFile(c.repo, cwd(), "config")}
	if err := readStored(g.file, g, &g.Version, c.out); err != nil {
		return nil, err
	}
	if c.opts.accept {
		return g, nil
	}
	now := guardedSettings(c.config)
	if g.Running {
		g.see(now)
	}
	g.Settings.adopt(now)
	var changes string
	for _, key := range g.Settings.altered() {
		was := cmp.Or(g.Settings.Want[key], "not set")
		changes += fmt.Sprintf("\n  %s was %s, and is now %s", key, was, cmp.Or(now[key], "not set"))
	}
	if changes == "" {
		return g, nil
	}
	return nil, fmt.Errorf("%s changed during the last run, perhaps at the agent's hand:%s\n"+
		"hint: put the settings back; or -accept takes things as they stand", configFiles(g.repo), changes)
}

func configFiles(r *repo) string {
	if exists(r.top + "/.wreckit") {
		return "ralph.toml or wreckit's config"
	}
	return "ralph.toml"
}

// guardedSettings gives the value of each guarded key that is set, by its name in its table.
func guardedSettings(cfg *config) map[string]string {
	values := map[string]string{}
	for _, s := range cfg.settings {
		isReviewer := s.scope == string(phaseReview) && s.name == "agent"
		if !isReviewer && !slices.Contains(tighteningKeys, s.name) && !slices.Contains(looseningKeys, s.name) {
			continue
		}
		key := join(".", s.scope, s.name)
		if slices.Contains(repeatableKeys, s.name) {
			values[key] = join(", ", values[key], jsonString(s.value))
		} else {
			values[key] = jsonString(s.value)
		}
	}
	return values
}

// see takes a look after the agent's turn.
func (g *configGuard) see(now map[string]string) {
	nameOf := func(key string) string { return key[strings.LastIndex(key, ".")+1:] }
	var wereSet []string
	for key := range g.Settings.Want {
		wereSet = append(wereSet, nameOf(key))
	}
	for key, value := range now {
		if name := nameOf(key); slices.Contains(tighteningKeys, name) && !slices.Contains(wereSet, name) {
			g.Settings.Want[key] = value
		}
	}
	g.Settings.Seen = now
}

// begin notes the settings as the agent will find them, which may be on another branch than ralph did.
func (g *configGuard) begin() error {
	cfg, err := loadConfig(g.repo.top)
	if err != nil {
		cfg = &config{}
	}
	g.Settings = guard{Want: guardedSettings(cfg), Seen: guardedSettings(cfg)}
	g.Running = true
	return g.save()
}

// end notes what the run has done to the settings. A config that cannot be read is judged when it next can.
func (g *configGuard) end() {
	if cfg, err := loadConfig(g.repo.top); err == nil {
		g.see(guardedSettings(cfg))
		g.Running = false
	}
	g.save()
}

func (g *configGuard) save() error {
	if err := privateDir(g.repo.own("")); err != nil {
		return err
	}
	return writeFile(g.file, encode(g, ""), 0o600)
}
