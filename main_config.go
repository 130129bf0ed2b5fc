package main

// ralph.toml and .wreckit/config.json, read as settings for the flag table.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These map other tools' keys to "flag [unit]". One that maps to nothing is read
// by a rule of its own, or asks for what ralph does anyway. An agent's own table is agent.*
var amackillopKeys = map[string]string{
	"agent.provider": "agent", "agent.*.path": "agent-path", "agent.*.model": "model", "agent.*.timeout_minutes": "timeout m",
	"agent.*.skip_permissions": "skip-permissions", "agent.*.verbose": "", "agent.*.output_format": "", "agent.cursor.sandbox": "",
	"sandbox.enabled": "sandbox", "sandbox.image": "image", "sandbox.network.policy": "", "sandbox.network.allowed": "",
	"sandbox.resources.memory": "memory", "sandbox.resources.cpus": "cpus", "sandbox.resources.timeout_minutes": "timeout m",
	"git.auto_push": "push", "git.protected_branches": "protected-branches", "git.pr_base": "base-branch",
	"validation.enabled": "", "validation.command": "check",
	"completion.idle_threshold": "idle", "monitoring.max_consecutive_errors": "failures",
	"monitoring.notifications.on_complete": "on-complete", "monitoring.notifications.on_error": "on-error",
}

var wreckitKeys = map[string]string{
	"schema_version": "", "base_branch": "base-branch", "branch_prefix": "branch-prefix", "merge_mode": "merge-mode",
	"max_iterations": "n", "timeout_seconds": "timeout s", "agent.completion_signal": "signal", "agent.maxVMs": "max-vms",
	"branch_cleanup.enabled": "clean-up", "branch_cleanup.delete_remote": "delete-remote",
	"agent.kind": "", "agent.mode": "", "agent.command": "", "agent.args": "", "agent.model": "",
	"agent.env": "", "agent.env.*": "", "agent.token": "", "agent.defaultMemory": "", "agent.defaultCPUs": "",
	"pr_checks.commands": "check", "pr_checks.allow_unsafe_direct_merge": "", "pr_checks.require_all_stories_done": "",
}

// takeLists are the flags and foreign keys that take more than one value.
const takeLists = "protect mount env args network protected-branches agent.args sandbox.network.allowed pr_checks.commands"

// A config is the settings from files, weakest first.
type config struct {
	settings []setting
	warnings []string
	kind     sandboxKind // what a bare -sandbox means

	flags   []flag
	foreign map[string]string
	root    table // the file being read
	origin  func(key string) string
	unused  []string
}

func loadConfig(top string) (*config, error) {
	c := &config{kind: dockerSandbox, flags: defaults().flags()}
	if err := c.readWreckit(filepath.Join(top, ".wreckit")); err != nil {
		return nil, err
	}
	if path := firstExisting("ralph.toml", relative(top+"/ralph.toml")); path != "" {
		if err := c.readTOML(path); err != nil {
			return nil, err
		}
	}
	// A mistake in any table should show now, not in the middle of the night.
	_, err := resolve(c.settings, append(commandNames(), "agent claude", "agent cursor")...)
	return c, err
}

func (c *config) readTOML(path string) error {
	text, err := readText(path)
	if err != nil {
		return hinted(errors.New(firstLine(err)), "mend or remove it")
	}
	root, line, err := parseTOML(path, text)
	if err != nil {
		return err
	}
	c.root, c.origin = root, func(key string) string { return fmt.Sprintf("%s: line %d: %s", path, line(key), key) }
	if c.get("agent.provider") != nil {
		c.add("sandbox", string(dockerSandbox), "agent.provider", "")
	}
	return c.read(path, amackillopKeys)
}

func (c *config) readWreckit(dir string) error {
	if !exists(dir) {
		return nil
	}
	name, agent := relative(dir+"/config.json"), table{}
	c.kind, c.root, c.origin = spriteSandbox, table{}, func(key string) string { return name + ": " + key }
	for _, file := range []string{"/config.json", "/config.local.json"} {
		var part table
		if err := unlessAbsent(readJSON(dir+file, &part)); err != nil {
			return err
		}
		maps.Copy(c.root, part)
		if more, ok := part["agent"].(table); ok {
			maps.Copy(agent, more)
			c.root["agent"] = agent
		}
	}
	c.add("branch-prefix", "wreckit/", "branch_prefix", "")
	c.add("n", "100", "max_iterations", "")
	command, kind, model := c.text("agent.command"), c.text("agent.kind"), c.text("agent.model")
	if mode := c.text("agent.mode"); mode != "" && (command != "" || kind == "") { // the older form wins, as in wreckit
		kind, model = strings.Replace(mode, "sdk", "claude_sdk", 1), ""
	}
	switch cli, isSDK := strings.CutSuffix(kind, "_sdk"); {
	case isSDK:
		c.add("agent", cli, "agent.kind", "")
		if model != "" && cli != "amp" {
			c.add("model", model, "agent.model", "agent "+cli)
		}
	case kind == "sprite":
		c.add("sandbox", kind, "agent.kind", "")
		c.add("max-vms", "5", "agent.maxVMs", "")
	case command != "" && (kind == "" || kind == "process"):
		args, _ := texts(agent["args"])
		c.add("agent", join(" ", quote(command), quote(args...)), "agent.command", "")
	case kind != "":
		c.warn("agent.kind", kind+" has no command-line form, so the first installed agent is used")
	}
	return c.read(name, amackillopKeys, wreckitKeys)
}

func (c *config) get(key string) any {
	var value any = c.root
	for part := range strings.SplitSeq(key, ".") {
		t, _ := value.(table)
		value = t[part]
	}
	return value
}

// text is a key's value, with commas if it is a list. read reports a wrong type.
func (c *config) text(key string) string {
	values, _ := texts(c.get(key))
	return strings.Join(values, ",")
}

// texts gives a value, or each of a list's, as text. It fails on anything deeper.
func texts(value any) (list []string, ok bool) {
	values, isList := value.([]any)
	if !isList {
		values = []any{value}
	}
	for _, v := range values {
		text, isText := v.(string)
		text = cmp.Or(text, scalar(v))
		if text == "" && !isText || strings.Contains(text, "\x00") {
			return nil, false
		}
		list = append(list, text)
	}
	return list, true
}

func (c *config) add(name, value, key, scope string) {
	s := setting{name: name, value: value, origin: c.origin(key), scope: scope}
	switch { // the narrower, the stronger
	case scope == "" && strings.Contains(key, "."): // in another tool's table
	case strings.HasPrefix(scope, "agent "):
		s.rank = 1
	case scope == "":
		s.rank = 2
	case scope == "loop" || scope == "run":
		s.rank = 3
	case scope == "next":
		s.rank = 4
	default:
		s.rank = 5
	}
	if name == "prompt" && scope == "" {
		s.scope = "build" // planning and the critic have their own
	}
	if name == "sandbox" && value == "true" {
		s.value = string(dockerSandbox)
	}
	if name == "sandbox" && scope == "" && oneOf(s.value, "docker sprite") {
		c.kind = sandboxKind(s.value)
	}
	c.settings = append(c.settings, s)
}

func (c *config) warn(key, text string) { c.warnings = append(c.warnings, c.origin(key)+" "+text) }

// read maps every key of the file in c.root.
func (c *config) read(name string, tools ...map[string]string) error {
	before := len(c.settings)
	c.unused, c.foreign = nil, map[string]string{}
	for _, keys := range tools {
		maps.Copy(c.foreign, keys)
	}
	err := c.walk("", c.root)
	slices.SortStableFunc(c.settings[before:], func(a, b setting) int { return a.rank - b.rank })
	if len(c.unused) > 0 {
		c.warnings = append(c.warnings, name+": not understood, and so not used: "+oneLine(strings.Join(c.unused, ", ")))
	}
	return err
}

func (c *config) walk(prefix string, t table) (err error) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if sub, ok := t[key].(table); ok && prefix != "agent.env." {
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

// splitKey gives what a key is for, if not all, and its name in the tables.
func splitKey(key string) (scope, generic string) {
	head, rest, dotted := strings.Cut(key, ".")
	agent, own, nested := strings.Cut(rest, ".")
	switch {
	case head == "agent" && nested && oneOf(agent, "claude cursor"):
		return "agent " + agent, "agent.*." + own
	case head == "agent" && nested && agent == "env":
		return "", "agent.env.*"
	case dotted && slices.Contains(commandNames(), head):
		return head, rest
	}
	return "", key
}

// key turns one key into settings.
func (c *config) key(key string, value any) error {
	scope, generic := splitKey(key)
	mapped, foreign := c.foreign[generic]
	if mapped == "" && !(foreign && strings.Contains(generic, "*")) { // a rule of its own knows a key only by its full name
		_, foreign = c.foreign[key]
	}
	name, unit, _ := strings.Cut(cmp.Or(mapped, strings.ReplaceAll(generic, "_", "-")), " ")
	f, known := findFlag(c.flags, name)
	values, flat := texts(value)
	text := strings.Join(values, ",")
	_, isTruth := value.(bool)
	fits := flat && (len(values) == 1 || oneOf(name, takeLists) || oneOf(key, takeLists)) && (!isTruth || f.arg == "" || name == "sandbox")
	switch {
	case key == "sandbox.mounts" || key == "sandbox.credential_mounts":
		return c.mounts(key, value)
	case !foreign && (!known || oneOf(f.name(), "C version h force fix all")):
		c.unused = append(c.unused, key)
	case !fits || key == "agent.env":
		wants := either(known, cmp.Or(f.arg, "true or false")+": "+f.help, "text; a list of texts, or a table of them, only where that tool has one")
		return fmt.Errorf("%s has the wrong type\nhint: it takes %s", c.origin(key), wants)

	// The foreign keys that depend on others, or need rewriting.
	case key == "sandbox.network.policy":
		network, ok := map[string]string{"allow-all": "all", "deny": "none", "allowlist": c.text("sandbox.network.allowed")}[text]
		if !ok {
			return fmt.Errorf("%s cannot be %q\nhint: it takes allow-all, allowlist or deny", c.origin(key), text)
		}
		c.add("network", network, key, "")
	case key == "agent.cursor.sandbox":
		c.add("args", "--sandbox", key, scope)
		c.add("args", text, key, scope)
	case key == "validation.command" && c.get("validation.enabled") == false:
	case key == "validation.command" && text == "nix flake check --quiet" && !exists("flake.nix"): // that tool writes it into every project
		c.warn(key, "is not used, as there is no flake.nix; set check to your own command")
	case key == "pr_checks.commands":
		for i, command := range values {
			values[i] = quote(strings.Fields(command)...) // wreckit uses no shell
		}
		c.add("check", join(" && ", values...), key, "")
	case generic == "agent.env.*":
		variable := strings.TrimPrefix(key, "agent.env.")
		os.Setenv(variable, text)
		c.add("env", variable, key, "")
	case key == "agent.token":
		os.Setenv("SPRITE_TOKEN", text)
	case key == "agent.defaultMemory" || key == "agent.defaultCPUs":
		c.warn(key, "is not used: the sprite CLI has no flag for memory or CPUs")
	case foreign && mapped == "":

	case oneOf(name, "on-complete on-error") && !re(`^(|none|sound|desktop|(webhook:)?https?://.+)$`).MatchString(text):
		c.warn(key, "is not used: a target is webhook:URL, desktop, sound or none")
	case oneOf(name, "network protected-branches"):
		c.add(name, text, key, scope)
	default:
		for _, v := range values {
			c.add(f.name(), v+unit, key, scope)
		}
	}
	return nil
}

func (c *config) mounts(key string, value any) error {
	list, ok := value.([]any)
	for _, entry := range list {
		m := fields(entry)
		source, _ := m["host"].(string)
		target, _ := m["container"].(string)
		switch {
		case source == "" || target == "":
			ok = false
		case !exists(expandHome(source)):
			c.warn(key, "names "+source+", which does not exist")
		default:
			c.add("mount", source+":"+target+when(m["readonly"] == false, ":rw"), key, "")
		}
	}
	if !ok {
		return fmt.Errorf("%s is incomplete\nhint: each mount is a table with host and container", c.origin(key))
	}
	return nil
}
