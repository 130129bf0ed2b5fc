package main

// Telling from a project's files how it is built, linted and tested.

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const (
	// threeWordsPattern matches a line with three words in a row outside a comment.
	threeWordsPattern = `(?m)^[^#;\n]*?\w \w+ \w`

	makeRulePattern    = `(?m)^([\w. -]+)::?(?:[^:=]|$)`
	pythonTestPattern  = `^test.*\.py$`
	nodeManagerPattern = `^(npm|pnpm|yarn|bun)\b`
)

var nodeLockFiles = map[string]string{
	"bun.lock":       "bun",
	"bun.lockb":      "bun",
	"pnpm-lock.yaml": "pnpm",
	"yarn.lock":      "yarn",
}

// detect goes by the project's language, and by its Makefile where that gives no test.
func detect() project {
	found := detectLanguage()
	if found.test != "" {
		return found
	}
	return project{
		test:  makeTarget("test"),
		build: cmp.Or(found.build, makeTarget("build")),
		lint:  cmp.Or(found.lint, makeTarget("lint")),
	}
}

// makeTarget is the command for a target, if the Makefile has it.
func makeTarget(name string) string {
	text, _ := readText(firstExisting("GNUmakefile", "makefile", "Makefile"))
	for _, rule := range re(makeRulePattern).FindAllStringSubmatch(text, -1) {
		if slices.Contains(strings.Fields(rule[1]), name) {
			return "make " + name
		}
	}
	return ""
}

// detectLanguage knows a project by the first of these files that it has.
func detectLanguage() project {
	usesGradle := firstExisting("build.gradle", "build.gradle.kts") != ""
	switch {
	case exists("package.json"):
		return detectNode()
	case exists("Cargo.toml"):
		return project{test: "cargo test", build: "cargo build", lint: "cargo clippy"}
	case exists("go.mod"):
		return project{test: "go test ./...", build: "go build ./...", lint: "go vet ./..."}
	case exists("pyproject.toml"), exists("setup.py"), listsPackages("requirements.txt"):
		return detectPython()
	case exists("Gemfile"):
		return project{test: "bundle exec rspec"}
	case exists("pom.xml"):
		return project{test: "mvn test", build: "mvn compile"}
	case usesGradle && exists("gradlew"):
		return project{test: "./gradlew test"}
	case usesGradle:
		return project{test: "gradle test"}
	case exists("mix.exs"):
		return project{test: "mix test", build: "mix compile"}
	case makeTarget("test") == "":
		return project{test: unittestCommand()}
	}
	return project{}
}

// detectPython leaves the test to the Makefile, if that has one and nothing names pytest.
func detectPython() project {
	manifests := []string{"pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "requirements-dev.txt"}
	for _, path := range manifests {
		if text, _ := readText(path); strings.Contains(text, "pytest") {
			return project{test: "pytest"}
		}
	}
	if makeTarget("test") != "" {
		return project{}
	}
	return project{test: cmp.Or(unittestCommand(), "pytest")}
}

// unittestCommand runs Python's tests if each of them is written for unittest, which would skip any other.
func unittestCommand() string {
	if firstExisting("pytest.ini", "conftest.py", "tests/conftest.py") != "" {
		return ""
	}
	isOther := func(path string) bool {
		text, _ := readText(path)
		return !strings.Contains(text, "TestCase") || strings.Contains(text, "pytest")
	}
	for _, dir := range []string{"tests", "test", "."} {
		tests := filesIn(dir, pythonTestPattern)
		switch {
		case len(tests) == 0:
		case slices.ContainsFunc(tests, isOther):
			return ""
		case dir == "." || exists(dir+"/__init__.py"):
			return "python3 -m unittest"
		default:
			return "python3 -m unittest discover -s " + dir
		}
	}
	return ""
}

// listsPackages tells Python's requirements.txt from the prose that ralph prd is given.
func listsPackages(path string) bool {
	text, _ := readText(path)
	return exists(path) && !re(threeWordsPattern).MatchString(text)
}

func detectNode() project {
	var manifest struct {
		PackageManager string
		Scripts        map[string]string
	}
	readJSON("package.json", &manifest) // A broken manifest still marks a Node project.
	manager := nodeManager(manifest.PackageManager)

	found := project{test: manager + " test"}
	if manager == "bun" && manifest.Scripts["test"] != "" {
		found.test = "bun run test" // Plain "bun test" is bun's own runner, and ignores the script.
	}
	hasOtherScripts := len(manifest.Scripts) > 0 && manifest.Scripts["test"] == "" && manager != "bun"
	if hasOtherScripts || strings.Contains(manifest.Scripts["test"], "no test specified") { // That could never pass.
		found.test = ""
	}
	if manifest.Scripts["build"] != "" {
		found.build = manager + " run build"
	}
	if manifest.Scripts["lint"] != "" {
		found.lint = manager + " run lint"
	}
	return found
}

// nodeManager gives the package manager that the manifest declares, or else the
// one whose lock file is there.
func nodeManager(declared string) string {
	if manager := re(nodeManagerPattern).FindString(declared); manager != "" {
		return manager
	}
	if lock := firstExisting(slices.Sorted(maps.Keys(nodeLockFiles))...); lock != "" {
		return nodeLockFiles[lock]
	}
	return "npm"
}
