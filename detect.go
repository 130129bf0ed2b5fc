package main

// Telling from a project's files how it is built, linted and tested.

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// threeWordsPattern matches a line with three words in a row outside a comment.
	threeWordsPattern = `(?m)^[^#;\n]*?\w \w+ \w`

	makeRulePattern    = `(?m)^([\w. -]+)::?(?:[^:=]|$)`
	pythonTestPattern  = `^test.*\.py$`
	nodeManagerPattern = `^(npm|pnpm|yarn|bun)\b`
	scriptCallPattern  = `\b(?:run|yarn|pnpm) (?:run )?([\w:-]+)`

	// A test script that only prints, such as npm's own, shows nothing. One that watches never ends.
	placeholderTestPattern = `^\s*(echo\b[^&;|]*|true|exit 0)\s*((&&|;)\s*exit \d\s*)?$`
	watcherPattern         = `[\s:-]watch(All)?($|[^\w.])|nodemon|(mocha|tsc|vitest|ava) (.* )?-w\b|vitest dev|` +
		`(react-scripts|craco|\bng) test|karma start`
	singleRunPattern = `--no-watch|--watch(All)?[= ]false|\bCI=|--single-run|--run\b`
)

// projectFacts are what init is told, or detect finds out. Any of it may be empty.
type projectFacts struct {
	name, description string
	test, build, lint string
}

// A projectDir is a folder whose files may say how it is built and tested.
type projectDir string

// detect goes by the first language that gives a test, and then by the Makefile.
func detect(dir string) (found projectFacts) {
	d := projectDir(dir)
	for _, p := range []projectFacts{
		d.node(),
		d.marked(projectFacts{test: "cargo test", build: "cargo build", lint: "cargo clippy"}, "Cargo.toml"),
		d.marked(projectFacts{test: "go test ./...", build: "go build ./...", lint: "go vet ./..."}, "go.mod"),
		d.python(),
		d.ruby(),
		d.marked(projectFacts{test: "mvn test", build: "mvn compile"}, "pom.xml"),
		d.marked(projectFacts{test: "./gradlew test"}, "gradlew"),
		d.marked(projectFacts{test: "gradle test"}, "build.gradle", "build.gradle.kts"),
		d.marked(projectFacts{test: "mix test", build: "mix compile"}, "mix.exs"),
		d.makefile(),
		d.scripts(),
	} {
		found.build = cmp.Or(found.build, p.build)
		found.lint = cmp.Or(found.lint, p.lint)
		if found.test = p.test; p.test != "" {
			break
		}
	}
	return found
}

func (d projectDir) path(name string) string { return filepath.Join(string(d), name) }

func (d projectDir) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return exists(d.path(name)) })
}

// text is that of all of the files that exist.
func (d projectDir) text(names ...string) (all string) {
	for _, name := range names {
		text, _ := readText(d.path(name))
		all += text + "\n"
	}
	return all
}

func (d projectDir) makefile() projectFacts {
	targets := map[string]string{}
	for _, rule := range re(makeRulePattern).FindAllStringSubmatch(d.text("GNUmakefile", "makefile", "Makefile"), -1) {
		for _, name := range strings.Fields(rule[1]) {
			targets[name] = "make " + name
		}
	}
	return projectFacts{test: targets["test"], build: targets["build"], lint: targets["lint"]}
}

// marked gives the commands of a language that has only one way, if any of its files is here.
func (d projectDir) marked(commands projectFacts, names ...string) projectFacts {
	if d.has(names...) {
		return commands
	}
	return projectFacts{}
}

// ruby leaves the test to the Makefile, if that has one and nothing names rspec.
func (d projectDir) ruby() projectFacts {
	if d.makefile().test != "" && !strings.Contains(d.text("Gemfile", "Gemfile.lock"), "rspec") {
		return projectFacts{}
	}
	return d.marked(projectFacts{test: "bundle exec rspec"}, "Gemfile")
}

// python leaves the test to the Makefile, if that has one and nothing names pytest.
func (d projectDir) python() projectFacts {
	// A requirements.txt may be the prose that ralph prd is given.
	listsPackages := d.has("requirements.txt") && !re(threeWordsPattern).MatchString(d.text("requirements.txt"))
	if !d.has("pyproject.toml", "setup.py", "pytest.ini", "conftest.py", "tests/conftest.py") && !listsPackages {
		return projectFacts{}
	}
	manifests := d.text("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "requirements-dev.txt")
	test := "pytest"
	if !strings.Contains(manifests, "pytest") {
		if d.makefile().test != "" {
			return projectFacts{}
		}
		test = cmp.Or(d.scripts().test, test)
	}

	// These keep the project's packages in an environment of their own, which a workspace's members share.
	if d.has("uv.lock", "../uv.lock", "../../uv.lock") || strings.Contains(manifests, "[tool.uv") {
		test = "uv run " + test
	} else if d.has("poetry.lock") {
		test = "poetry run " + test
	}
	return projectFacts{test: test}
}

// scripts finds Python's tests if each of them is written for unittest, which would skip any other.
func (d projectDir) scripts() projectFacts {
	if d.has("pytest.ini", "conftest.py", "tests/conftest.py") {
		return projectFacts{}
	}
	isOther := func(path string) bool {
		text, _ := readText(path)
		return !strings.Contains(text, "TestCase") || strings.Contains(text, "pytest")
	}
	for _, dir := range []string{"tests", "test", "."} {
		tests := filesMatching(d.path(dir), pythonTestPattern)
		switch {
		case len(tests) == 0:
		case slices.ContainsFunc(tests, isOther):
			return projectFacts{}
		case dir == "." || d.has(dir+"/__init__.py"):
			return projectFacts{test: "python3 -m unittest"}
		default:
			return projectFacts{test: "python3 -m unittest discover -s " + dir}
		}
	}
	return projectFacts{}
}

func (d projectDir) node() (found projectFacts) {
	var manifest struct {
		PackageManager string
		Scripts        map[string]string
	}
	if readJSON(d.path("package.json"), &manifest) != nil {
		return found
	}
	// The lock file shows the package manager, unless the manifest declares one.
	lock := filepath.Base(first(filesNamed(string(d), "bun.lock", "bun.lockb", "pnpm-lock.yaml", "yarn.lock")))
	managerIn := re(nodeManagerPattern).FindString
	manager := cmp.Or(managerIn(manifest.PackageManager), managerIn(lock), "npm")

	script := manifest.Scripts["test"]
	for _, call := range re(scriptCallPattern).FindAllStringSubmatch(script, -1) {
		script += "\n" + manifest.Scripts[call[1]]
	}
	switch {
	case blank(script) && manager == "bun" && d.hasBunTests():
		found.test = "bun test"
	case blank(script), re(placeholderTestPattern).MatchString(script):
	case re(watcherPattern).MatchString(script) && !re(singleRunPattern).MatchString(script):
	case manager == "bun":
		found.test = "bun run test" // Plain "bun test" is bun's own runner, and ignores the script.
	default:
		found.test = manager + " test"
	}
	if manifest.Scripts["build"] != "" {
		found.build = manager + " run build"
	}
	if manifest.Scripts["lint"] != "" {
		found.lint = manager + " run lint"
	}
	return found
}

// hasBunTests reports whether a test near the top is written for bun's own runner.
func (d projectDir) hasBunTests() bool {
	for _, pattern := range []string{"*.test.*", "*/*.test.*", "*/*/*.test.*"} {
		names, _ := fs.Glob(os.DirFS(string(d)), pattern)
		names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "node_modules/") })
		if strings.Contains(d.text(names...), "bun:test") {
			return true
		}
	}
	return false
}
