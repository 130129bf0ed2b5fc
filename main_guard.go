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

// A configRecord is stored for each folder that ralph has run in.
type configRecord struct {
	Version  int   `json:"version"`
	Running  bool  `json:"running"` // If this is found set, the run was killed.
	Settings guard `json:"settings"`
}

// see takes a look after the agent's turn.
func (r *configRecord) see(now map[string]string) {
	nameOf := func(key string) string { return key[strings.LastIndex(key, ".")+1:] }
	var wereSet []string
	for key := range r.Settings.Want {
		wereSet = append(wereSet, nameOf(key))
	}
	for key, value := range now {
		if name := nameOf(key); slices.Contains(tighteningKeys, name) && !slices.Contains(wereSet, name) {
			r.Settings.Want[key] = value
		}
	}
	r.Settings.Seen = now
}

// A configGuard watches the settings over one run.
type configGuard struct {
	repo    *repo
	files   []string       // this folder's, and the top's if they share a config
	earlier []configRecord // what those held
	record  configRecord
	journal *journal // if set, it brings the files back when they are deleted
}

// guardConfig fails if a guarded setting has changed during an earlier run.
func guardConfig(c *cli) (*configGuard, error) {
	g := &configGuard{repo: c.repo, files: []string{folderFile(c.repo, cwd(), "config")}}
	if !exists("ralph.toml") {
		g.files = slices.Compact(append(g.files, folderFile(c.repo, c.repo.top, "config")))
	}
	now := guardedSettings(c.config)
	for _, file := range g.files {
		var stored configRecord
		if err := readStored(file, &stored, &stored.Version, c.out); err != nil {
			return nil, err
		}
		if stored.Running {
			stored.see(now)
		}
		if !c.opts.accept {
			g.earlier = append(g.earlier, stored)
		}
	}
	return g, g.refuse(now)
}

// refuse fails if some of the settings are as an earlier run left them, and not as it found them.
func (g *configGuard) refuse(now map[string]string) error {
	for _, stored := range g.earlier {
		settings := stored.Settings
		settings.adopt(now)
		var changes string
		for _, key := range settings.altered() {
			was := cmp.Or(settings.Want[key], "not set")
			changes += fmt.Sprintf("\n  %s was %s, and is now %s", key, was, cmp.Or(now[key], "not set"))
		}
		if changes != "" {
			return fmt.Errorf("%s changed during the last run, perhaps at the agent's hand:%s\n"+
				"hint: put the settings back; or -accept takes things as they stand", configFiles(g.repo), changes)
		}
	}
	return nil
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

// begin notes the settings as the agent will find them, which may be on another branch than ralph did.
func (g *configGuard) begin() error {
	cfg, err := loadConfig(g.repo.top)
	if err != nil {
		cfg = &config{}
	}
	if err := g.refuse(guardedSettings(cfg)); err != nil {
		return err
	}
	settings := guard{Want: guardedSettings(cfg), Seen: guardedSettings(cfg)}
	g.record = configRecord{Version: storedVersion, Running: true, Settings: settings}
	return g.save()
}

// end notes what the run has done to the settings. A config that cannot be read is judged when it next can.
func (g *configGuard) end() {
	if cfg, err := loadConfig(g.repo.top); err == nil {
		g.record.see(guardedSettings(cfg))
		g.record.Running = false
	}
	g.save()
}

func (g *configGuard) save() error {
	if err := privateDir(g.repo.own("")); err != nil {
		return err
	}
	data := encode(g.record, "")
	for _, file := range g.files {
		if g.journal != nil {
			g.journal.keep(file, data)
		}
		if err := writeFile(file, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}
