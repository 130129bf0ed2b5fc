package main

// Telling from a project's files how it is built, linted and tested.

import (
	"maps"
	"slices"
)

// A project is what init is told or finds out. Any of it may be empty.
type project struct {
	name, description string
	test, build, lint string
}

const (
	// threeWordsPattern matches a line with three words in a row outside a comment.
	threeWordsPattern = `(?m)^[^#;\n]*?\w \w+ \w`

	nodeManagerPattern = `^(npm|pnpm|yarn|bun)\b`
)

var nodeLockFiles = map[string]string{
	"bun.lock":       "bun",
	"bun.lockb":      "bun",
	"pnpm-lock.yaml": "pnpm",
	"yarn.lock":      "yarn",
}

// detect knows a project by the first of these files that it has.
func detect() project {
	usesGradle := firstExisting("build.gradle", "build.gradle.kts") != ""
	switch {
	case exists("package.json"):
		return detectNode()
	case exists("Cargo.toml"):
		return project{test: "cargo test", build: "cargo build", lint: "cargo clippy"}
	case exists("go.mod"):
		return project{test: "go test ./...", build: "go build ./...", lint: "go vet ./..."}
	case exists("pyproject.toml"), exists("setup.py"), listsPackages("requirements.txt"):
		return project{test: "pytest"}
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
	}
	return project{}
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
