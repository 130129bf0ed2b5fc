package main

// The user's git settings, as a sandbox gets them. Only those that decide what a
// commit holds go in, so credentials, helpers and aliases stay on the host.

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

const (
	filterKeyPattern = `^filter\.(.+)\.(clean|smudge|process|required)$`
	identityPattern  = `^(.*) <(.*)>`
)

type sandboxGit struct {
	identity []string                     // NAME=value
	config   map[string]string            // by key, with the filters left out
	filters  map[string]map[string]string // by name, and then by clean, smudge, process or required
	files    []sandboxFile
}

// newSandboxGit reads the settings that hold in the project. dir is where their files go, inside.
func newSandboxGit(p policy, dir string) (*sandboxGit, error) {
	g := &sandboxGit{
		config: map[string]string{
			"gc.auto":          "0",
			"maintenance.auto": "false",
			"commit.gpgsign":   "false",

			// The host's git has accepted the project, but a mount may show it with another owner.
			"safe.directory": "*",
		},
		filters: map[string]map[string]string{},
	}
	g.readIdentity(p.repo)
	if !p.repo.isGit() {
		return g, nil
	}
	if err := g.readConfig(p.repo); err != nil {
		return nil, err
	}

	for key, name := range map[string]string{"core.excludesfile": "ignore", "core.attributesfile": "attributes"} {
		onHost, err := p.repo.git("config", "--path", "--default", inConfigHome("git/"+name), key)
		if err != nil {
			return nil, err
		}
		inside := filepath.Join(dir, name)
		g.config[key] = inside
		if err := g.addFile(p, pathFrom(p.repo.top, onHost), inside); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func inConfigHome(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), expandHome("~/.config")), name)
}

func (g *sandboxGit) readIdentity(r *repo) {
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		identity, _ := r.git("var", role+"_IDENT")
		if match := re(identityPattern).FindStringSubmatch(identity); match != nil {
			g.identity = append(g.identity, role+"_NAME="+match[1], role+"_EMAIL="+match[2])
		}
	}
}

// readConfig takes the line-end settings and the filters. As in git, a key's last value wins.
func (g *sandboxGit) readConfig(r *repo) error {
	entries, err := r.git("config", "-z", "--list")
	if err != nil {
		return err
	}
	for _, entry := range splitZ(entries) {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		if slices.Contains([]string{"core.autocrlf", "core.eol", "core.safecrlf"}, key) {
			g.config[key] = value
		}
		if match := re(filterKeyPattern).FindStringSubmatch(key); match != nil {
			name := match[1]
			if g.filters[name] == nil {
				g.filters[name] = map[string]string{}
			}
			g.filters[name][match[2]] = value
		}
	}
	return nil
}

// addFile copies in one of git's lists of patterns, if the user has it. /dev/null is a usual way to have none.
func (g *sandboxGit) addFile(p policy, onHost, inside string) error {
	if info, err := os.Stat(onHost); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if err := trusted(p.opts.sandbox, onHost, p.repo.top, p.repo.common); err != nil {
		return err
	}
	data, err := readFile(onHost)
	if err != nil {
		return hinted(err, "git's ignores and attributes must be readable, so that they hold in the sandbox")
	}
	g.files = append(g.files, sandboxFile{inside, data})
	return nil
}

// env gives the settings as variables, which outrank a config file that names the host's paths.
func (g *sandboxGit) env() []string {
	config := maps.Clone(g.config)
	for name, filter := range g.filters {
		for key, value := range filter {
			if key == "process" && value != "" {
				// Git names a clean or smudge filter that is missing, but of a process it says only that it hung up.
				value = fmt.Sprintf("(%s\n) || { echo %s >&2; exit 1; }", value, quote("filter '"+name+"' failed"))
			}
			config["filter."+name+"."+key] = value
		}
	}
	var parameters []string
	for _, key := range slices.Sorted(maps.Keys(config)) {
		parameters = append(parameters, "'"+strings.ReplaceAll(key+"="+config[key], "'", `'\''`)+"'")
	}
	return append(slices.Clone(g.identity), gitSettings+"="+strings.Join(parameters, " "))
}

// checkPushNeedsNoHook refuses a push that would be wrong with hooks off. They are off with Docker or a Sprite,
// because a hook may run what the agent wrote.
func checkPushNeedsNoHook(r *repo) error {
	const wayOut = "hint: use -sandbox fence, where hooks run; or push by hand, with no -push and no backlog"
	if !r.isGit() {
		return nil
	}
	inUse, _ := r.git("ls-files", "--cached", "--others", "--exclude-standard", ":(attr:filter=lfs)")
	if inUse != "" || r.ok("grep", "-q", "--untracked", "^[^#]*filter=lfs", "--", "*.gitattributes") {
		return errors.New("this sandbox turns hooks off, so a push would upload no Git LFS objects\n" + wayOut)
	}

	// An item's worktree lacks the hooks that the user's checkout has in an ignored folder.
	for _, dir := range []string{r.top, cwd()} {
		hook, err := capture(r.ctx, "git", "-C", dir, "rev-parse", "--git-path", "hooks/pre-push")
		if err != nil {
			return err
		}
		hook = pathFrom(dir, hook)

		// husky installs every hook, and each runs the user's script of that name if there is one.
		husky, isHusky := strings.CutSuffix(hook, "/_/pre-push")
		if isHusky && exists(husky+"/_/h") && !exists(husky+"/pre-push") {
			continue
		}
		if installed(hook) {
			return fmt.Errorf("this sandbox turns hooks off, so a push would skip %s\n%s", relative(hook), wayOut)
		}
	}
	return nil
}
