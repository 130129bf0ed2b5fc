package main

// Config files, read as settings for the flag table. A key of ralph's own is the
// name of a flag. The keys of other tools are in main_config_foreign.go.

import (
	"cmp"
	"errors"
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

// A configFile is one file, while it is being read into a config.
type configFile struct {
	config  *config
	name    string
	root    table
	line    func(key string) int // nil for JSON, whose reader keeps no lines.
	foreign map[string]string    // the flag for each of the other tools' keys that this file may have

	settings []setting
	unused   []string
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

func loadConfig(top string) (*config, error) {
	c := &config{kind: dockerSandbox}
	if err := c.readWreckit(filepath.Join(top, ".wreckit")); err != nil {
		return nil, err
	}
	if path := firstExisting("ralph.toml", relative(top+"/ralph.toml")); path != "" {
		if err := c.readTOML(path); err != nil {
			return nil, err
		}
	}

	// A mistake in any table should show at once, not in the middle of the night.
	scopes := tableNames()
	for _, name := range agentTables {
		scopes = append(scopes, "agent "+name)
	}
	_, err := resolve(c.settings, scopes...)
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
	file := &configFile{config: c, name: path, root: root, line: line, foreign: amackillopKeys}

	// Only amackillop/ralph's files have this key, and its sandbox is on by default.
	if file.get("agent.provider") != nil {
		file.add("sandbox", string(dockerSandbox), "agent.provider", "")
	}
	return file.read()
}

// read adds the file's settings to the config. Those that were added before the
// call stay first, so that any key can override them.
func (f *configFile) read() error {
	implied := len(f.settings)
	if err := f.readTable("", f.root); err != nil {
		return err
	}
	slices.SortStableFunc(f.settings[implied:], func(a, b setting) int { return a.rank - b.rank })
	f.config.settings = append(f.config.settings, f.settings...)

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
	foreignFlag, isForeign := f.findForeign(key, generic)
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
		return fmt.Errorf("%s has the wrong type\nhint: it takes %s", f.origin(key), wantedValue(option, isFlag))
	}

	text := strings.Join(values, ",")
	switch {
	case isForeign && foreignFlag == "":
		return f.readByOwnRule(key, scope, values)
	case key == "validation.command":
		f.readValidation(key, text)
	case key == "pr_checks.commands":
		f.add("check", wreckitCheck(values), key, "")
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

// wantedValue says in words what a key takes.
func wantedValue(option option, isFlag bool) string {
	if !isFlag {
		return "text; a list of texts, or a table of them, only where that tool has one"
	}
	if option.arg == "" {
		return "true or false: " + option.help
	}
	return option.arg + ": " + option.help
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
	f.settings = append(f.settings, s)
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

// tableNames are the tables of ralph.toml whose keys override for a command or a phase.
func tableNames() []string { return append(commandNames(), string(phaseReview)) }
