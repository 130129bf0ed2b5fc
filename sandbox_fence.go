package main

// The fence: the host, with one rule on writing. It guards against accidents,
// since reads, the network and sockets stay open.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A fenceChoice is what -sandbox and -no-sandbox have said of the fence.
type fenceChoice int

const (
	fenceByDefault fenceChoice = iota
	fenceAsked
	fenceLifted
)

var errNoLandlock = errors.New("the fence needs Landlock, which Linux has from 5.19, and this system has none\n" +
	"hint: use -sandbox docker; -no-sandbox runs the agent unconfined")

var credentialFolders = []string{".ssh", ".gnupg", ".aws", ".kube"}

// toolFolders are what programs make in home on their first use, which the fence would refuse.
// The agents' own are in their presets.
var toolFolders = map[string]string{
	"bun":      ".bun",
	"bundle":   ".bundle .gem",
	"cargo":    ".cargo",
	"composer": ".composer",
	"dart":     ".pub-cache .dart-tool",
	"docker":   ".docker",
	"dotnet":   ".dotnet .nuget",
	"go":       "go",
	"java":     ".gradle .m2", // Projects bring their own gradlew and mvnw.
	"mix":      ".mix .hex",
	"npm":      ".npm",
	"sbt":      ".sbt .ivy2",
	"yarn":     ".yarn",
}

// folderVariables move a folder in which honest work writes.
const folderVariables = `TMPDIR TMP TEMP XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR
	GOPATH GOBIN GOCACHE GOMODCACHE GOTMPDIR CARGO_HOME CARGO_TARGET_DIR RUSTUP_HOME CCACHE_DIR SCCACHE_DIR
	NPM_CONFIG_CACHE PNPM_HOME YARN_CACHE_FOLDER BUN_INSTALL DENO_DIR COREPACK_HOME PLAYWRIGHT_BROWSERS_PATH
	PIP_CACHE_DIR UV_CACHE_DIR UV_PROJECT_ENVIRONMENT POETRY_CACHE_DIR VIRTUAL_ENV CONDA_PREFIX PRE_COMMIT_HOME
	NPM_CONFIG_PREFIX NPM_CONFIG_STORE_DIR YARN_GLOBAL_FOLDER CYPRESS_CACHE_FOLDER GOLANGCI_LINT_CACHE
	WORKON_HOME PIPENV_CACHE_DIR POETRY_VIRTUALENVS_PATH UV_PYTHON_INSTALL_DIR MIX_HOME HEX_HOME MAVEN_USER_HOME
	GRADLE_USER_HOME GEM_HOME BUNDLE_PATH COMPOSER_HOME NUGET_PACKAGES PUB_CACHE
	CLAUDE_CONFIG_DIR CODEX_HOME GEMINI_CLI_HOME COPILOT_HOME QWEN_HOME OPENCODE_CONFIG_DIR CURSOR_CONFIG_DIR
	PI_CODING_AGENT_DIR`

const refusedWritePattern = `(?i)permission denied|\bEACCES\b|AccessDeniedException|no new privileges|gpg failed to sign`

// wantsFence reports whether commands should run in the fence, which by default is for agents that skip their prompts.
func (o sandboxOptions) wantsFence(skipsPrompts bool) bool {
	if o.sandbox != noSandbox || o.fence == fenceLifted {
		return false
	}
	return o.fence == fenceAsked || skipsPrompts && hasLandlock()
}

// confinement is the first line's word for where commands run.
func (o sandboxOptions) confinement() string {
	switch {
	case o.isFenced:
		return "sandbox fence"
	case o.sandbox == noSandbox:
		return "unconfined"
	}
	return "sandbox " + string(o.sandbox)
}

// openFence makes the folders that a first use would, because a rule needs a path that exists.
func openFence(p policy) (sandbox, error) {
	writable := []string{p.repo.top, p.repo.gitDir, p.repo.common, p.itemDir, "/dev", "/tmp", "/var/tmp"}
	writable = append(writable, p.lists...)
	for _, path := range p.opts.writable {
		path = absolute(expandHome(path))
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("-writable: %w\nhint: make it first, or name the folder above it", err)
		}
		writable = append(writable, path)
	}
	if holdsHome(p.repo.top) {
		p.warn("your home folder is in the project, so the fence does not guard it")
	}

	// A folder that cannot be made could not be used without the fence either.
	for _, path := range foldersOfTools(p.logins) {
		if filepath.Ext(path) != ".json" {
			os.MkdirAll(path, 0o700)
		} else if !exists(path) {
			os.WriteFile(path, []byte("{}\n"), 0o600)
		}
		writable = append(writable, path)
	}
	writable = append(writable, expandHome("~/go"))
	return &host{warn: p.warn, writable: writable, env: signWithoutLocks(p.repo)}, nil
}

// signWithoutLocks gives the variables with which git can sign in the fence. gpg only reads
// its keys then, but fails unless it can make a lock file beside them or is told not to.
func signWithoutLocks(r *repo) []string {
	const script = "#!/bin/sh\nexec \"$RALPH_GPG\" --lock-never \"$@\"\n"
	if !exists(cmp.Or(os.Getenv("GNUPGHOME"), expandHome("~/.gnupg"))) {
		return nil
	}
	program, _ := r.git("config", "--default", "gpg", "gpg.program")
	wrapper := expandHome("~/.cache/ralph-gpg")
	if !strings.HasPrefix(filepath.Base(program), "gpg") || writeFile(wrapper, []byte(script), 0o700) != nil {
		return nil
	}
	setting := "'gpg.program=" + strings.ReplaceAll(wrapper, "'", `'\''`) + "'"
	return []string{"RALPH_GPG=" + program, gitSettings + "=" + joinNonEmpty(" ", os.Getenv(gitSettings), setting)}
}

// foldersOfTools lists what the agents and the installed programs keep in the home folder, and the folders
// that folderVariables name in ralph's environment, an agent's or Go's env file.
func foldersOfTools(logins []login) (dirs []string) {
	names := []string{".cache", ".config", ".local/share", ".local/state"}
	for program, folders := range toolFolders {
		if installed(program) {
			names = append(names, strings.Fields(folders)...)
		}
	}
	goEnv, _ := readFile(inConfigHome("go/env"))
	pairs := append(os.Environ(), strings.Split(string(goEnv), "\n")...)
	for _, l := range logins {
		names = append(names, l.home...)
		pairs = append(pairs, l.ownEnv...)
	}

	for _, name := range names {
		dirs = append(dirs, expandHome("~/"+name))
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		if slices.Contains(strings.Fields(folderVariables), strings.ToUpper(name)) {
			dirs = append(dirs, filepath.SplitList(expandHome(value))...)
		}
	}
	return slices.DeleteFunc(dirs, func(dir string) bool { return !filepath.IsAbs(dir) || holdsHome(dir) })
}

// hiddenFolders lists those of home, apart from any that holds credentials, or that is a link to home.
func hiddenFolders() (dirs []string) {
	var credentials []string
	for _, name := range credentialFolders {
		credentials = append(credentials, realPath(expandHome("~/"+name))+"/")
	}
	home := realPath(expandHome("~"))
	entries, _ := os.ReadDir(home)
	for _, entry := range entries {
		dir := filepath.Join(home, entry.Name())
		if entry.Type()&os.ModeSymlink != 0 {
			dir = realPath(dir)
		}
		isInside := func(path string) bool { return strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/") }
		isHidden := strings.HasPrefix(entry.Name(), ".") && !entry.Type().IsRegular() && isRealDir(dir)
		if isHidden && !isInside(home+"/") && !slices.ContainsFunc(credentials, isInside) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// holdsHome reports whether dir is the home folder or one above it, as with GOPATH=$HOME.
func holdsHome(dir string) bool {
	dir, _ = filepath.EvalSymlinks(dir)
	home, _ := filepath.EvalSymlinks(expandHome("~"))
	_, holds := within(dir, home)
	return holds
}

// explainRefusal warns the user if what a command said looks like the fence's doing, and gives the same words
// for the agent.
func explainRefusal(box sandbox, said string) string {
	const noWrite = `Permission denied \(publickey|spawn .* EACCES` // ssh's login, or a program that node cannot start
	said = re(noWrite).ReplaceAllString(said, "")
	h, onHost := box.(*host)
	if !onHost || h.writable == nil || !re(refusedWritePattern).MatchString(said) {
		return ""
	}
	const text = "ralph's fence may have refused a write outside the project, the temporary folders and the caches. " +
		"If it is needed, the user can run ralph with -writable PATH, or with -no-sandbox."
	h.warn(text)
	return text
}
