package main

// A run reads its config once, so an agent cannot loosen the check that it is under.
// This keeps it from changing the next run's, by reading the config in each job's two trees.

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// configFiles are those that a run here may read: ralph.toml here or else at the top, and wreckit's two.
func configFiles(r *repo) []string {
	return []string{
		absolute("ralph.toml"),
		filepath.Join(r.top, "ralph.toml"),
		filepath.Join(r.top, ".wreckit/config.json"),
		filepath.Join(r.top, ".wreckit/config.local.json"),
	}
}

// refuseAgentsConfig fails if some key is as an agent left it, and not as its job found it. -accept settles those keys.
func refuseAgentsConfig(c *cli, branch string) error {
	s, err := findStore(c.repo)
	if err != nil {
		return err
	}
	if err := refuseOldConfig(c); err != nil {
		return err
	}
	files := configFiles(c.repo)
	jobs, _ := s.readJobs() // Whoever takes a damaged one up reports it.

	var present, names []string
	for _, file := range files {
		data, _ := readFile(file)
		present = append(present, string(data))
	}
	for _, job := range jobs {
		for _, tree := range []treeID{job.Base, job.Seen} {
			for _, file := range files {
				name := s.name(realPath(file))
				if job.Disposable { // Its trees are of another work tree.
					name = outsidePrefix + realPath(file)
				}
				names = append(names, string(tree)+":"+strings.ReplaceAll(name, "\n", "?"))
			}
		}
	}
	texts, err := s.texts(c.ctx, names...)
	if err != nil {
		return err
	}

	now := configKeys(present)
	for i, job := range jobs {
		base, seen := texts[2*i*len(files):], texts[(2*i+1)*len(files):]
		found, left := configKeys(base), configKeys(seen)
		if job.Holder == byAgent && (job.Branch == branch || job.Disposable) { // It was killed.
			left = now
		}
		keys := keepIf(keptChanges(found, left, now), func(key string) bool {
			return !slices.Contains(job.AcceptedKeys, digest(strings.NewReader(key+now[key])))
		})
		if len(keys) == 0 {
			continue
		}
		if !c.opts.accept {
			return changedConfig(keys, found, now)
		}
		for _, key := range keys {
			job.AcceptedKeys = append(job.AcceptedKeys, digest(strings.NewReader(key+now[key])))
		}
		if err := s.writeJob(job); err != nil {
			return err
		}
	}
	return nil
}

// configKeys gives each value by its dotted key, from the texts of configFiles. A file that cannot be read has none.
func configKeys(texts []string) map[string]string {
	values := map[string]string{}
	var flatten func(prefix string, t table)
	flatten = func(prefix string, t table) {
		for key, value := range t {
			if inner, isTable := value.(table); isTable {
				flatten(prefix+key+".", inner)
			} else {
				values[prefix+key] = strings.TrimSpace(string(encode(value, "")))
			}
		}
	}

	root, _, _ := parseTOML("", decodeText([]byte(cmp.Or(texts[0], texts[1]))))
	flatten("", root)
	for i, name := range []string{"config.json ", "config.local.json "} {
		var part table
		parseJSON("", decodeText([]byte(texts[2+i])), &part)
		flatten(name, part)
	}
	return values
}

// keptChanges lists the keys that a job has changed, and that are still as it left them.
func keptChanges(found, left, now map[string]string) []string {
	keys := slices.Concat(slices.Collect(maps.Keys(found)), slices.Collect(maps.Keys(left)))
	slices.Sort(keys)
	isKept := func(key string) bool { return found[key] != left[key] && left[key] == now[key] }
	return keepIf(slices.Compact(keys), isKept)
}

func changedConfig(keys []string, found, now map[string]string) error {
	const mayBeSecret = `token|env\.|on.complete|on.error`
	const unset = "not set"
	var changes string
	for _, key := range keys {
		if re(mayBeSecret).MatchString(key) {
			changes += "\n  " + key
		} else {
			changes += "\n  " + key + " was " + cmp.Or(found[key], unset) + ", and is now " + cmp.Or(now[key], unset)
		}
	}
	return fmt.Errorf("ralph.toml or another config changed during an earlier run, perhaps at the agent's hand:%s\n"+
		"hint: put the settings back; or -accept takes things as they stand", changes)
}
