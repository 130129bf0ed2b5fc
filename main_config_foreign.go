package main

// The keys of amackillop/ralph's ralph.toml and of wreckit's .wreckit/config.json.

import (
	"fmt"
	"maps"
	"strings"
)

// amackillopKeys gives the flag that each key of amackillop/ralph's ralph.toml stands for.
// A key with none is read by a rule of its own, or asks for what ralph does anyway.
var amackillopKeys = map[string]string{
	"agent.provider":           "agent",
	"agent.*.path":             "agent-path",
	"agent.*.model":            "model",
	"agent.*.timeout_minutes":  "timeout",
	"agent.*.skip_permissions": "skip-permissions",
	"agent.*.verbose":          "",
	"agent.*.output_format":    "",
	"agent.cursor.sandbox":     "",

	"sandbox.enabled":                   "sandbox",
	"sandbox.image":                     "image",
	"sandbox.network.policy":            "",
	"sandbox.network.allowed":           "",
	"sandbox.resources.memory":          "memory",
	"sandbox.resources.cpus":            "cpus",
	"sandbox.resources.timeout_minutes": "timeout",

	"git.auto_push":             "push",
	"git.protected_branches":    "protected-branches",
	"git.pr_base":               "base-branch",
	"validation.enabled":        "",
	"validation.command":        "check",
	"completion.idle_threshold": "idle",

	"monitoring.max_consecutive_errors":    "failures",
	"monitoring.notifications.on_complete": "on-complete",
	"monitoring.notifications.on_error":    "on-error",
}

// wreckitKeys does the same for wreckit's .wreckit/config.json.
var wreckitKeys = map[string]string{
	"schema_version":  "",
	"base_branch":     "base-branch",
	"branch_prefix":   "branch-prefix",
	"merge_mode":      "merge-mode",
	"max_iterations":  "n",
	"timeout_seconds": "timeout",

	"agent.completion_signal": "signal",
	"agent.maxVMs":            "max-vms",
	"agent.kind":              "",
	"agent.mode":              "",
	"agent.command":           "",
	"agent.args":              "",
	"agent.model":             "",
	"agent.env":               "",
	"agent.env.*":             "",
	"agent.token":             "",
	"agent.defaultMemory":     "",
	"agent.defaultCPUs":       "",

	"branch_cleanup.enabled":              "clean-up",
	"branch_cleanup.delete_remote":        "delete-remote",
	"pr_checks.commands":                  "check",
	"pr_checks.allow_unsafe_direct_merge": "",
	"pr_checks.secret_scan":               "",
	"pr_checks.require_all_stories_done":  "",
}

// foreignUnits make a duration of a bare number, by the last word of its key.
var foreignUnits = map[string]string{"minutes": "m", "seconds": "s"}

const agentEnvPrefix = "agent.env."

// readWreckit reads config.json with config.local.json laid over it. Each key of
// the second replaces the first's whole, except that the agent tables are merged.
func (c *config) readWreckit(dir string) error {
	if !exists(dir) {
		return nil
	}
	root := table{}
	agent := table{}
	for _, name := range []string{"/config.json", "/config.local.json"} {
		var part table
		if err := unlessAbsent(readJSON(dir+name, &part)); err != nil {
			return err
		}
		maps.Copy(root, part)
		if more, ok := part["agent"].(table); ok {
			maps.Copy(agent, more)
			root["agent"] = agent
		}
	}
	foreign := maps.Clone(amackillopKeys)
	maps.Copy(foreign, wreckitKeys)
	file := &configFile{config: c, name: relative(dir + "/config.json"), root: root, foreign: foreign}

	// These are wreckit's defaults.
	c.kind = spriteSandbox
	file.add("branch-prefix", "wreckit/", "branch_prefix", "")
	file.add("n", "100", "max_iterations", "")

	file.readWreckitAgent()
	return file.read()
}

// readWreckitAgent reads the keys that together name wreckit's agent.
func (f *configFile) readWreckitAgent() {
	command := f.text("agent.command")
	kind := f.text("agent.kind")
	model := f.text("agent.model")

	// agent.mode is the older form, and wins as it does in wreckit.
	if mode := f.text("agent.mode"); mode != "" && (command != "" || kind == "") {
		kind = strings.Replace(mode, "sdk", "claude_sdk", 1)
		model = ""
	}
	program, isSDK := strings.CutSuffix(kind, "_sdk")
	switch {
	case isSDK:
		f.add("agent", program, "agent.kind", "")
		if model != "" && program != "amp" {
			f.add("model", model, "agent.model", "agent "+program)
		}
	case kind == "sprite":
		f.add("sandbox", kind, "agent.kind", "")
		f.add("max-vms", "5", "agent.maxVMs", "")
	case command != "" && (kind == "" || kind == "process"):
		args, _ := texts(f.get("agent.args"))
		argv := append([]string{command}, args...)
		f.add("agent", quote(argv...), "agent.command", "")
	case kind != "":
		f.warn("agent.kind", kind+" has no command-line form, so the first installed agent is used")
	}
}

// findForeign looks a key up among the other tools'. One that stands for a flag
// may also be in a command's table, but a rule knows a key only by its full name.
func (f *configFile) findForeign(key, generic string) (flag string, isForeign bool) {
	flag, isForeign = f.foreign[generic]
	if !isForeign || flag == "" && !strings.Contains(generic, "*") {
		_, isForeign = f.foreign[key]
	}
	return flag, isForeign
}

// readByOwnRule reads a foreign key that stands for no one flag.
func (f *configFile) readByOwnRule(key, scope string, values []string) error {
	text := strings.Join(values, ",")
	if variable, ok := strings.CutPrefix(key, agentEnvPrefix); ok {
		if variable == "" || strings.ContainsAny(variable, "=\x00") {
			// The name is not shown, because what follows an = may be a secret.
			return fmt.Errorf("%s has a name that no variable can have\nhint: write each as \"NAME\": \"value\"",
				f.origin("agent.env"))
		}
		f.config.agentEnv = append(f.config.agentEnv, variable+"="+text)
		return nil
	}
	switch key {
	case "sandbox.network.policy":
		return f.readNetworkPolicy(key, text)
	case "agent.cursor.sandbox":
		f.add("args", "--sandbox", key, scope)
		f.add("args", text, key, scope)
	case "pr_checks.secret_scan":
		f.config.secretScan = text != "false"
	case "agent.token":
		f.config.spriteToken = text
	case "agent.defaultMemory", "agent.defaultCPUs":
		f.warn(key, "is not used: the sprite CLI has no flag for memory or CPUs")
	}
	return nil
}

func (f *configFile) readNetworkPolicy(key, policy string) error {
	networks := map[string]string{"allow-all": "all", "deny": "none", "allowlist": f.text("sandbox.network.allowed")}
	network, ok := networks[policy]
	if !ok {
		return fmt.Errorf("%s cannot be %q\nhint: it takes allow-all, allowlist or deny", f.origin(key), policy)
	}
	f.add("network", network, key, "")
	return nil
}

func (f *configFile) readValidation(key, command string) {
	if f.get("validation.enabled") == false {
		f.add("check", "none", key, "")
		return
	}
	// amackillop/ralph writes this command into every project, with or without Nix.
	if command == "nix flake check --quiet" && !exists("flake.nix") {
		f.warn(key, "is not used, as there is no flake.nix; set check to your own command")
		return
	}
	f.add("check", command, key, "")
}

// wreckitCheck makes one shell command of wreckit's checks. It quotes their words,
// because wreckit splits them at spaces and uses no shell.
func wreckitCheck(commands []string) string {
	var quoted []string
	for _, command := range commands {
		if !blank(command) {
			quoted = append(quoted, quote(strings.Fields(command)...))
		}
	}
	return strings.Join(quoted, " && ")
}

func (f *configFile) readMounts(key string, value any) error {
	incomplete := fmt.Errorf("%s is incomplete\nhint: each mount is a table with host and container", f.origin(key))
	list, ok := value.([]any)
	if !ok {
		return incomplete
	}
	for _, entry := range list {
		mount := fields(entry)
		source, _ := mount["host"].(string)
		target, _ := mount["container"].(string)
		switch {
		case source == "" || target == "":
			return incomplete
		case !exists(expandHome(source)):
			f.warn(key, "names "+source+", which does not exist")
		case mount["readonly"] == false:
			f.add("mount", source+":"+target+":rw", key, "")
		default:
			f.add("mount", source+":"+target, key, "")
		}
	}
	return nil
}
