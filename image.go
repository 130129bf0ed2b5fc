package main

// The commands that are about sandboxes: image, sprite, and doctor's part.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// spriteRecordPattern matches the record of a VM. Its groups are the name, the run's process id and a snapshot.
const spriteRecordPattern = `(ralph-(\d+)-\w+)/last (\w+)`

func imageCommand(c *cli) error {
	dockerfile, err := dockerfileFor(c)
	if err != nil {
		return err
	}
	if c.opts.print {
		return printData(dockerfile)
	}
	source := []string{"-"}
	if c.opts.file != "" {
		file := absolute(c.opts.file)
		source = []string{"--file=" + file, filepath.Dir(file)}
	}
	argv := append([]string{"docker", "build", "--tag=" + c.opts.image}, source...)
	if c.opts.dryRun {
		return printData(quote(argv...) + "\n")
	}

	shown := sink(func(p []byte) { console.write(os.Stderr, p) })
	status, err := execute(c.ctx, cmd{argv: argv, stdin: dockerfile, stdout: shown, stderr: shown})
	if err != nil {
		return err
	}
	if status != 0 {
		return errors.New("docker build failed\n" +
			"hint: see above; ralph image -print shows the Dockerfile, and -file builds your own")
	}
	return nil
}

// dockerfileFor is the built-in one, with the chosen agents in it.
func dockerfileFor(c *cli) (string, error) {
	var packages []string
	for _, name := range []string{cmp.Or(c.opts.agent, presets[0].name), c.opts.fallback} {
		p, known := presetFor(name)
		if p.npm != "" {
			packages = append(packages, p.npm)
		} else if known && !c.opts.print && c.opts.file == "" {
			return "", fmt.Errorf("%s has no npm package\n"+
				"hint: ralph image -print > Dockerfile, add its installer, then ralph image -file Dockerfile", p.name)
		}
	}
	text := fill(embedded("Dockerfile"), map[string]string{"packages": strings.Join(packages, " ")})
	return strings.TrimSpace(text) + "\n", nil
}

// spriteVerbs gives each verb's form in the sprite CLI, and how many words must follow the verb.
var spriteVerbs = map[string]struct {
	form  string
	words int
}{
	"list":   {"list", 0},
	"start":  {"create --skip-console NAME", 1},
	"exec":   {"exec -s NAME --", 2},
	"pull":   {"file pull -s NAME", 3},
	"kill":   {"destroy --force NAME", 1},
	"attach": {"console -s NAME", 1},
}

// spriteArgv translates the words after ralph sprite.
func spriteArgv(words []string) ([]string, error) {
	usage := usagef("sprite needs a verb, and the words that go with it\n" +
		"hint: ralph sprite list | start NAME | exec NAME COMMAND... | " +
		"pull NAME REMOTE LOCAL | kill NAME | attach NAME")
	verb, known := spriteVerbs[first(words)]
	if !known {
		return nil, usage
	}
	argv := strings.Fields("sprite " + verb.form)
	rest := words[1:]
	missing := verb.words
	if i := slices.Index(argv, "NAME"); i >= 0 {
		if len(rest) == 0 || strings.HasPrefix(rest[0], "-") {
			return nil, usage
		}
		argv[i] = rest[0]
		rest = rest[1:]
		missing--
	}
	if first(rest) == "--" {
		rest = rest[1:]
	}
	if len(rest) < missing {
		return nil, usage
	}
	return append(argv, rest...), nil
}

// spriteCommand becomes the sprite CLI, for handling a lasting VM by hand.
func spriteCommand(c *cli) error {
	argv, err := spriteArgv(c.words)
	if err != nil {
		return err
	}
	if c.opts.dryRun {
		return printData(quote(argv...) + "\n")
	}
	path, err := exec.LookPath("sprite")
	if err != nil {
		return hinted(err, spriteLogin)
	}
	if c.opts.spriteToken != "" {
		os.Setenv("SPRITE_TOKEN", c.opts.spriteToken) // ralph starts nothing else from here on.
	}
	return hinted(syscall.Exec(path, argv, os.Environ()), spriteLogin)
}

// examineSandbox is doctor's look at the chosen sandbox, and at Sprites that runs have left.
func examineSandbox(c *cli) []diagnosis {
	sprites := newSpriteCLI(c.ctx, c.opts.sandboxOptions)
	found := leftSprites(c, sprites)
	switch c.opts.sandbox {
	case noSandbox:
		good := strings.TrimPrefix(c.opts.confinement(), "sandbox ")
		found = append(found, diagnosis{topic: "sandbox", good: good, problem: checkLimits(c.opts)})
	case dockerSandbox:
		err := requireSandboxCommand(dockerSandbox)
		if err == nil {
			_, _, err = checkEngine(newDockerCLI(c.ctx), c.opts.sandboxOptions)
		}
		found = append(found, diagnosis{topic: "sandbox", good: "docker, " + c.opts.image, problem: err})
	case spriteSandbox:
		_, err := sprites.call("list")
		found = append(found, diagnosis{topic: "sandbox", good: "sprite", problem: hinted(err, spriteLogin)})
	}
	return found
}

// leftSprites finds the VMs of runs that are no more, in any of the repository's work trees.
func leftSprites(c *cli, sprites *sandboxCLI) (found []diagnosis) {
	records, _ := c.repo.git("for-each-ref", "--format=%(refname) %(objectname)", spriteRefs)
	trees, _ := c.repo.git("worktree", "list", "--porcelain")
	running := slices.ContainsFunc(strings.Split(trees, "\n"), func(line string) bool {
		top, ok := strings.CutPrefix(line, "worktree ")
		return ok && holder(top) != 0
	})
	for _, match := range re(spriteRecordPattern).FindAllStringSubmatch(records, -1) {
		pid, _ := strconv.Atoi(match[2])
		if running && syscall.Kill(pid, 0) != syscall.ESRCH {
			continue
		}
		vm := spriteVM{cli: sprites, name: match[1]}
		found = append(found, diagnosis{
			topic:   "sprite",
			problem: fmt.Errorf("%s was left by a run", vm.name),
			fix:     func() error { return vm.destroyIfSynced(c.repo, match[3]) },
		})
	}
	return found
}
