package main

// ralph.toml and .wreckit/config.json, read as settings for the flag table.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
)

// foreignKeys maps other tools' keys to "flag [unit]". One that maps to nothing
// is handled in code, or asks for what ralph does anyway.
var foreignKeys = map[string]string{
	// amackillop/ralph. An agent's own table is read as agent.*
	"agent.provider": "agent", "agent.*.path": "agent-path", "agent.*.model": "model", "agent.*.timeout_minutes": "timeout m",
	"agent.*.skip_permissions": "skip-permissions", "agent.*.verbose": "", "agent.*.output_format": "",
	"sandbox.enabled": "sandbox", "sandbox.image": "image", "sandbox.network.allowed": "",
	"sandbox.resources.memory": "memory", "sandbox.resources.cpus": "cpus", "sandbox.resources.timeout_minutes": "timeout m",
	"git.auto_push": "push", "git.protected_branches": "protected-branches", "git.pr_base": "base-branch",
	"completion.idle_threshold": "idle", "validation.enabled": "", "monitoring.max_consecutive_errors": "failures",
	"monitoring.notifications.on_complete": "on-complete", "monitoring.notifications.on_error": "on-error",

	// wreckit
	"schema_version": "", "base_branch": "base-branch", "branch_prefix": "branch-prefix", "merge_mode": "merge-mode",
	"max_iterations": "n", "timeout_seconds": "timeout s", "agent.completion_signal": "signal", "agent.maxVMs": "max-vms",
	"branch_cleanup.enabled": "clean-up", "branch_cleanup.delete_remote": "delete-remote",
	"agent.kind": "", "agent.mode": "", "agent.command": "", "agent.args": "", "agent.model": "",
	"pr_checks.allow_unsafe_direct_merge": "", "pr_checks.require_all_stories_done": "",
}

// A config is the settings from files, weakest first.
type config struct {
	settings []setting
	warnings []string
	kind     sandboxKind // what a bare -sandbox means

	root   table // the file being read
	origin func(key string) string
	unused []string
}

func loadConfig(top string) (*config, error) {
	c := &config{kind: dockerSandbox}
	if err := c.readWreckit(filepath.Join(top, ".wreckit")); err != nil {
		return nil, err
	}
	path := "ralph.toml"
	if !exists(path) {
		path = relative(filepath.Join(top, path))
	}
	text, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	root, line, bad := parseTOML(path, text)
	if err := cmp.Or(err, bad); err != nil {
		return nil, err
	}
	c.root, c.origin = root, func(key string) string { return fmt.Sprintf("%s: line %d: %s", path, line(key), key) }
	if c.get("agent.provider") != nil {
		c.add("sandbox", string(dockerSandbox), "agent.provider", "")
	}
	return c, c.read(path)
}

func (c *config) get(key string) any {
	var value any = c.root
	for part := range strings.SplitSeq(key, ".") {
		t, _ := value.(table)
		value = t[part]
	}
	return value
}

func (c *config) add(name, value, key, scope string) {
	// Weakest first: another tool's table, its table for one agent, our own
	// keys, the tables for a kind of run, and those for a command or phase.
	rank := slices.Index([]bool{scope == "" && strings.Contains(key, "."), strings.HasPrefix(scope, "agent "), scope == "",
		scope == "loop" || scope == "run", true}, true)
	if name == "prompt" && scope == "" {
		scope = "build" // planning and the critic have their own
	}
	c.settings = append(c.settings, setting{name, value, c.origin(key), scope, rank})
}

func (c *config) warn(key, text string) { c.warnings = append(c.warnings, c.origin(key)+" "+text) }

// read maps every key of the file in c.root.
func (c *config) read(name string) error {
	first := len(c.settings)
	c.unused = nil
	err := c.walk("", c.root)
	added := c.settings[first:]
	sort.SliceStable(added, func(i, j int) bool { return added[i].rank < added[j].rank })
	if len(c.unused) > 0 {
		c.warnings = append(c.warnings, name+": not understood, and so not used: "+oneLine(strings.Join(c.unused, ", ")))
	}
	return err
}

func (c *config) walk(prefix string, t table) error {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		var err error
		if sub, ok := t[key].(table); ok && prefix+key != "agent.env" {
			err = c.walk(prefix+key+".", sub)
		} else if t[key] != nil {
			err = c.key(prefix+key, t[key])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// texts gives a value, or each of a list's, as text. It fails on anything deeper.
func texts(value any) (list []string, ok bool) {
	values, isList := value.([]any)
	if !isList {
		values = []any{value}
	}
	for _, v := range values {
		text, isText := v.(string)
		if text = cmp.Or(text, scalar(v)); text == "" && !isText || strings.Contains(text, "\x00") {
			return nil, false
		}
		list = append(list, text)
	}
	return list, true
}

// key turns one key into settings.
func (c *config) key(key string, value any) error {
	scope, generic := "", key
	if m := re(`^agent\.(claude|cursor)\.(\w+)$`).FindStringSubmatch(key); m != nil {
		scope, generic = "agent "+m[1], "agent.*."+m[2]
	} else if head, rest, ok := strings.Cut(key, "."); ok && isCommand(head) {
		scope, generic = head, rest
	}
	mapped, foreign := foreignKeys[generic]
	name, unit, _ := strings.Cut(cmp.Or(mapped, strings.ReplaceAll(generic, "_", "-")), " ")
	f, known := findFlag(defaults().flags(), name)
	values, flat := texts(value)
	_, isTruth := value.(bool)
	switch special := specialKeys[key]; {
	case special != nil:
		return special(c, key, value)
	case foreign && mapped == "":
	case !known || oneOf(f.name(), "C version h force fix all"):
		c.unused = append(c.unused, key)
	case !flat, len(values) != 1 && !oneOf(name, "protect mount env args network protected-branches"), isTruth && f.arg != "" && name != "sandbox":
		return fmt.Errorf("%s has the wrong type\nhint: it takes %s: %s", c.origin(key), cmp.Or(f.arg, "true or false"), f.help)
	case name == "network" || name == "protected-branches":
		c.add(name, strings.Join(values, ","), key, scope)
	default:
		for _, v := range values {
			c.add(f.name(), v+unit, key, scope)
		}
	}
	return nil
}

// specialKeys are the foreign keys that depend on others, or need rewriting.
var specialKeys = map[string]func(c *config, key string, value any) error{
	"sandbox.mounts":            (*config).mounts,
	"sandbox.credential_mounts": (*config).mounts,
	"sandbox.network.policy": func(c *config, key string, value any) error {
		allowed, _ := texts(c.get("sandbox.network.allowed"))
		network, ok := map[string]string{"allow-all": "all", "deny": "none", "allowlist": strings.Join(allowed, ",")}[scalar(value)]
		if c.add("network", network, key, ""); !ok {
			return fmt.Errorf("%s cannot be %q\nhint: it takes allow-all, allowlist or deny", c.origin(key), scalar(value))
		}
		return nil
	},
	"agent.cursor.sandbox": func(c *config, key string, value any) error {
		c.add("args", "--sandbox", key, "agent cursor")
		c.add("args", scalar(value), key, "agent cursor")
		return nil
	},
	"validation.command": func(c *config, key string, value any) error {
		switch command, ok := value.(string); {
		case !ok:
			return fmt.Errorf("%s has the wrong type\nhint: it takes a command in quotes", c.origin(key))
		case c.get("validation.enabled") == false:
		case command == "nix flake check --quiet" && !exists("flake.nix"): // that tool writes it into every project
			c.warn(key, "is not used, as there is no flake.nix; set check to your own command")
		default:
			c.add("check", command, key, "")
		}
		return nil
	},
	"pr_checks.commands": func(c *config, key string, value any) error {
		commands, _ := texts(value)
		for i, command := range commands {
			commands[i] = quote(strings.Fields(command)...) // wreckit uses no shell
		}
		c.add("check", join(" && ", commands...), key, "")
		return nil
	},
	"agent.env": func(c *config, key string, value any) error {
		variables, _ := value.(table)
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			os.Setenv(name, scalar(variables[name]))
			c.add("env", name, key, "")
		}
		return nil
	},
	"agent.defaultMemory": (*config).noFlag, "agent.defaultCPUs": (*config).noFlag,
	"agent.token": func(_ *config, _ string, value any) error { return os.Setenv("SPRITE_TOKEN", scalar(value)) },
}

func (c *config) noFlag(key string, _ any) error {
	c.warn(key, "is not used: the sprite CLI has no flag for memory or CPUs")
	return nil
}

func (c *config) mounts(key string, value any) error {
	list, ok := value.([]any)
	for _, entry := range list {
		m := fields(entry)
		source, _ := m["host"].(string)
		target, _ := m["container"].(string)
		if ok = ok && source != "" && target != ""; ok && !exists(expandHome(source)) {
			c.warn(key, "names "+source+", which does not exist")
		} else if ok {
			c.add("mount", source+":"+target+when(m["readonly"] == false, ":rw"), key, "")
		}
	}
	if !ok {
		return fmt.Errorf("%s is incomplete\nhint: each mount is a table with host and container", c.origin(key))
	}
	return nil
}

func expandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return os.Getenv("HOME") + path[1:]
	}
	return path
}

func (c *config) readWreckit(dir string) error {
	if !exists(dir) {
		return nil
	}
	name := relative(filepath.Join(dir, "config.json"))
	c.kind, c.root, c.origin = spriteSandbox, table{}, func(key string) string { return name + ": " + key }
	agent := table{}
	for _, file := range []string{"config.json", "config.local.json"} {
		if err := readJSON(filepath.Join(dir, file), &c.root); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		more, _ := c.get("agent").(table)
		maps.Copy(agent, more)
	}
	c.root = maps.Collect(maps.All(c.root)) // the file may say null
	c.root["agent"] = agent
	c.add("branch-prefix", "wreckit/", "branch_prefix", "")
	c.add("n", "100", "max_iterations", "")
	command, kind := scalar(agent["command"]), scalar(agent["kind"])
	args, _ := texts(agent["args"])
	if mode := scalar(agent["mode"]); mode != "" && (command != "" || kind == "") { // the older form wins, as in wreckit
		kind = strings.Replace(mode, "sdk", "claude_sdk", 1)
		delete(agent, "model")
	}
	switch cli, isSDK := strings.CutSuffix(kind, "_sdk"); {
	case isSDK:
		if c.add("agent", cli, "agent.kind", ""); agent["model"] != nil && cli != "amp" {
			c.add("model", scalar(agent["model"]), "agent.model", "agent "+cli)
		}
	case kind == "sprite":
		c.add("sandbox", kind, "agent.kind", "")
		c.add("max-vms", "5", "agent.maxVMs", "")
	case command != "" && (kind == "" || kind == "process"):
		c.add("agent", quote(append([]string{command}, args...)...), "agent.command", "")
	case kind != "":
		c.warn("agent.kind", kind+" has no command-line form, so the first installed agent is used")
	}
	return c.read(name)
}
