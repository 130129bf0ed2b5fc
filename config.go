package main

// Config files, read as settings for the table of flags. A key of ralph's own is the name
// of a flag, and the keys of amackillop/ralph and wreckit stand for flags.

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// A config is what a project's files say.
type config struct {
	settings   []setting // the weakest first
	warnings   []string
	kind       sandboxKind // what a bare -sandbox means
	secretScan bool        // wreckit would scan a pull request for secrets.

	// These are secrets, so they are not settings, which -dry-run prints.
	agentEnv    []string // NAME=value, for the agent alone
	spriteToken string
}

var (
	// agentTables are the agents that can have a table, as in [agent.claude].
	agentTables = []string{"claude", "cursor"}

	// listValued are the flags and foreign keys that take more than one value.
	listValued = []string{
		"protect", "mount", "writable", "env", "args", "network", "protected-branches",
		"agent.args", "sandbox.network.allowed", "pr_checks.commands",
	}

	// commandLineOnly are the flags that a file must not set for every run.
	commandLineOnly = []string{"C", "version", "h", "force", "accept", "fix", "all"}
)

const notifyTargetPattern = `^(|none|sound|desktop|(webhook:)?https?://.+)$`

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

func loadConfig(top string) (*config, error) {
	c := &config{kind: dockerSandbox}
	if err := cmp.Or(c.readWreckit(filepath.Join(top, ".wreckit")), c.readTOML(top)); err != nil {
		return nil, err
	}

	// A mistake in any table should show at once, not in the middle of the night.
	scopes := tableNames()
	for _, name := range agentTables {
		scopes = append(scopes, "agent "+name)
	}
	_, err := resolve(c.settings, scopes...)
	return c, err
}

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

func (c *config) readTOML(top string) error {
	path := firstExisting("ralph.toml", relative(top+"/ralph.toml"))
	if path == "" {
		return nil
	}
	text, err := readText(path)
	if err != nil {
		return err
	}
	root, line, err := parseTOML(path, text)
	if err != nil {
		return err
	}
	file := &configFile{config: c, name: path, root: root, line: line, foreign: amackillopKeys}

	// Only amackillop/ralph's files have this key, and its sandbox is on by default.
	if file.get("agent.provider") != nil {
		file.add("sandbox", string(dockerSandbox), "agent.provider", "")
	}
	return file.read()
}

// A configFile is one file, while it is being read into a config.
type configFile struct {
	config  *config
	name    string
	root    table
	line    func(key string) int // nil for JSON, whose reader keeps no lines.
	foreign map[string]string    // the flag for each of the other tools' keys that this file may have

	unused []string // the keys that mean nothing to ralph
}

// read adds the file's settings to the config. Those that were added before the
// call stay first, so that any key can override them.
func (f *configFile) read() error {
	implied := len(f.config.settings)
	if err := f.readTable("", f.root); err != nil {
		return err
	}
	slices.SortStableFunc(f.config.settings[implied:], func(a, b setting) int { return a.rank - b.rank })

	if len(f.unused) > 0 {
		keys := oneLine(strings.Join(f.unused, ", "))
		f.config.warnings = append(f.config.warnings, f.name+": not understood, and so not used: "+keys)
	}
	return nil
}

func (f *configFile) readTable(prefix string, t table) error {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		var err error
		// A table in the place of a variable's value is a mistake, which readKey reports.
		if inner, ok := t[key].(table); ok && prefix != agentEnvPrefix {
			err = f.readTable(prefix+key+".", inner)
		} else if t[key] != nil {
			err = f.readKey(prefix+key, t[key])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readKey turns one key into settings.
func (f *configFile) readKey(key string, value any) error {
	if key == "sandbox.mounts" || key == "sandbox.credential_mounts" {
		return f.readMounts(key, value)
	}
	scope, generic := splitKey(key)
	foreignFlag, isForeign := f.foreign[generic]
	if !isForeign || foreignFlag == "" && !strings.Contains(generic, "*") {
		_, isForeign = f.foreign[key] // A rule knows a key only by its full name, and not in a command's table.
	}
	name := cmp.Or(foreignFlag, strings.ReplaceAll(generic, "_", "-"))
	option, isFlag := findFlag(defaultOptions().flags(), name)
	if !isForeign && !isFlag && f.line != nil && !strings.Contains(key, ".") {
		// A slip such as "checks" would leave the work unchecked, so a warning is not enough.
		hint := suggest(strings.ToLower(name), flagNames(defaultOptions().flags()), "%s",
			"a key is a flag's name, and ralph help lists them")
		return fmt.Errorf("%s is no key that ralph knows\nhint: %s", f.origin(key), hint)
	}
	if !isForeign && (!isFlag || slices.Contains(commandLineOnly, option.name())) {
		f.unused = append(f.unused, key)
		return nil
	}

	values, isFlat := texts(value)
	_, isTruth := value.(bool)
	takesList := slices.Contains(listValued, name) || slices.Contains(listValued, key)
	takesTruth := option.arg == "" || name == "sandbox"
	wantsTable := key == "agent.env"
	if !isFlat || wantsTable || (len(values) != 1 && !takesList) || (isTruth && !takesTruth) {
		hint := "ralph help " + option.name() + " shows what it takes"
		if !isFlag {
			hint = "write it as the tool that it comes from does"
		}
		return fmt.Errorf("%s has the wrong type\nhint: %s", f.origin(key), hint)
	}

	text := strings.Join(values, ",")
	switch {
	case isForeign && foreignFlag == "":
		return f.readByOwnRule(key, scope, text)
	case key == "validation.command" && f.get("validation.enabled") == false:
		f.add("check", "none", key, "")
	case key == "validation.command" && text == "nix flake check --quiet" && !exists("flake.nix"):
		// amackillop/ralph writes this command into every project, with or without Nix.
		f.warn(key, "is not used, as there is no flake.nix; set check to your own command")
	case key == "pr_checks.commands":
		for i, command := range values { // wreckit splits each at its spaces, and uses no shell.
			values[i] = quote(strings.Fields(command)...)
		}
		f.add("check", joinNonEmpty(" && ", values...), key, "")
	case (name == "on-complete" || name == "on-error") && !re(notifyTargetPattern).MatchString(text):
		f.warn(key, "is not used: a target is webhook:URL, desktop, sound or none")
	case name == "network" || name == "protected-branches":
		f.add(name, text, key, scope)
	default:
		unit := foreignUnits[key[strings.LastIndex(key, "_")+1:]]
		for _, value := range values {
			f.add(option.name(), value+unit, key, scope)
		}
	}
	return nil
}

// add gives a flag the value that a key asks for.
func (f *configFile) add(name, value, key, scope string) {
	s := setting{name: name, value: value, origin: f.origin(key), scope: scope, rank: rankOfKey(key, scope)}
	if name == "prompt" && scope == "" {
		s.scope = "build" // Planning and the critic have prompts of their own.
	}
	if name == "sandbox" && value == "true" {
		s.value = string(dockerSandbox)
	}
	if key == "sandbox.enabled" && value == "false" {
		s.value = "" // amackillop/ralph's key turns Docker off, and says nothing of the fence.
	}
	if name == "sandbox" && scope == "" && slices.Contains([]string{"fence", "docker", "sprite"}, s.value) {
		f.config.kind = sandboxKind(s.value)
	}
	f.config.settings = append(f.config.settings, s)
}

// origin says where a key is, for a message.
func (f *configFile) origin(key string) string {
	if f.line == nil {
		return f.name + ": " + key
	}
	return fmt.Sprintf("%s: line %d: %s", f.name, f.line(key), key)
}

func (f *configFile) warn(key, text string) {
	f.config.warnings = append(f.config.warnings, f.origin(key)+" "+text)
}

// get gives the value of a dotted key, or nil.
func (f *configFile) get(key string) any {
	var value any = f.root
	for part := range strings.SplitSeq(key, ".") {
		t, _ := value.(table)
		value = t[part]
	}
	return value
}

// text gives a key's value, with commas if it is a list. A value of the wrong
// type is empty here, because readKey reports it.
func (f *configFile) text(key string) string {
	values, _ := texts(f.get(key))
	return strings.Join(values, ",")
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

// readByOwnRule reads a foreign key that stands for no one flag.
func (f *configFile) readByOwnRule(key, scope, text string) error {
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
		allowed := f.text("sandbox.network.allowed")
		networks := map[string]string{"allow-all": "all", "deny": "none", "allowlist": allowed}
		network, ok := networks[text]
		if !ok {
			return fmt.Errorf("%s cannot be %q\nhint: it takes allow-all, allowlist or deny", f.origin(key), text)
		}
		f.add("network", network, key, "")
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

func (f *configFile) readMounts(key string, value any) error {
	for _, entry := range asList(value) {
		mount := fields(entry)
		source, _ := mount["host"].(string)
		target, _ := mount["container"].(string)
		switch {
		case source == "" || target == "":
			return fmt.Errorf("%s is incomplete\nhint: each mount is a table with host and container", f.origin(key))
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

// splitKey gives the command or agent that a key is for, if it is not for all,
// and the key without it: plan.n is n for plan, and agent.claude.model is
// agent.*.model for "agent claude".
func splitKey(key string) (scope, generic string) {
	parts := strings.SplitN(key, ".", 3)
	if len(parts) == 3 && parts[0] == "agent" && slices.Contains(agentTables, parts[1]) {
		return "agent " + parts[1], "agent.*." + parts[2]
	}
	if strings.HasPrefix(key, agentEnvPrefix) {
		return "", agentEnvPrefix + "*"
	}
	if command, rest, dotted := strings.Cut(key, "."); dotted && slices.Contains(tableNames(), command) {
		return command, rest
	}
	return "", key
}

// rankOfKey orders the keys of one file: the narrower a key's table, the higher its rank.
func rankOfKey(key, scope string) int {
	switch {
	case scope == "" && strings.Contains(key, "."): // another tool's table
		return 0
	case strings.HasPrefix(scope, "agent "):
		return 1
	case scope == "":
		return 2
	case scope == "loop" || scope == "run":
		return 3
	case scope == "next":
		return 4
	}
	return 5
}

// tableNames are the tables of ralph.toml whose keys override for a command or a phase.
func tableNames() []string { return append(commandNames(), string(phaseReview)) }

// reviewerFor gives the options of the agent that reviews, if any does. A preset reviews its own work.
// One that -review or [review] names gets none of the first agent's settings.
func reviewerFor(opts *options, all []setting, scopes []string) (*options, error) {
	ofTheAgent := []string{"agent", "model", "args", "agent-path", "fallback"}
	settings := slices.DeleteFunc(slices.Clone(all), func(s setting) bool {
		isOwn := s.scope == string(phaseReview) || strings.HasPrefix(s.scope, "agent ")
		return slices.Contains(ofTheAgent, s.name) && !isOwn
	})
	for _, s := range settings {
		if s.name == "agent" && !opts.isSet("review") {
			opts.review = s.value
		}
	}

	_, isPreset := presetFor(opts.agent)
	switch {
	case opts.review == "none", opts.review == "" && (opts.isSet("review") || !isPreset):
		return nil, nil
	case opts.review != "":
		return resolveWithAgent(append(settings, setting{name: "agent", value: opts.review}), scopes)
	}
	same, err := resolveWithAgent(all, scopes)
	if err == nil {
		same.agentEnv = opts.agentEnv
	}
	return same, err
}

// resolveWithAgent resolves twice, since only the first time shows which agent's own table applies.
func resolveWithAgent(settings []setting, scopes []string) (*options, error) {
	opts, err := resolve(settings, scopes...)
	if err != nil {
		return nil, err
	}
	agent := opts.agent
	if agent == "" {
		agent = firstInstalled()
	}
	if agent == "" && opts.sandbox != noSandbox {
		agent = presetNames()[0]
	}
	p, _ := presetFor(agent)
	if opts, err = resolve(settings, append(scopes, "agent "+p.name)...); err != nil {
		return nil, err
	}
	opts.agent = agent
	return opts, nil
}

// A run reads its config once, so an agent cannot loosen the check that it is under.
// What follows keeps it from changing the next run's, by reading the config in each job's two trees.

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
