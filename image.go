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
	var packages []string
	for _, name := range []string{cmp.Or(c.opts.agent, presets[0].name), c.opts.fallback} {
		p, known := presetFor(name)
		if p.npm != "" {
			packages = append(packages, p.npm)
		} else if known && !c.opts.print && c.opts.file == "" {
			return fmt.Errorf("%s has no npm package\n"+
				"hint: ralph image -print > Dockerfile, add its installer, then ralph image -file Dockerfile", p.name)
		}
	}
	dockerfile := fill(embedded("Dockerfile"), map[string]string{"packages": strings.Join(packages, " ")})
	dockerfile = strings.TrimSpace(dockerfile) + "\n"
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
	if err == nil && status != 0 {
		return errors.New("docker build failed\n" +
			"hint: see above; ralph image -print shows the Dockerfile, and -file builds your own")
	}
	return err
}

// spriteVerbs gives each verb's form in the sprite CLI, and how many words must follow the verb.
var spriteVerbs = map[string]struct {
	form  string
	words int
}{
	"list":   {"list", 0},
	"start":  {"create --skip-console", 1},
	"exec":   {"exec -s", 2},
	"pull":   {"file pull -s", 3},
	"kill":   {"destroy --force", 1},
	"attach": {"console -s", 1},
}

// spriteCommand becomes the sprite CLI, for handling a lasting VM by hand.
func spriteCommand(c *cli) error {
	words := slices.Clone(c.words)
	if len(words) > 2 && words[2] == "--" {
		words = slices.Delete(words, 2, 3)
	}
	verb, known := spriteVerbs[first(words)]
	if !known || len(words) <= verb.words || verb.words > 0 && strings.HasPrefix(words[1], "-") {
		return usagef("sprite needs a verb, and the words that go with it\n" +
			"hint: ralph sprite list | start NAME | exec NAME COMMAND... | " +
			"pull NAME REMOTE LOCAL | kill NAME | attach NAME")
	}
	argv := slices.Concat(strings.Fields("sprite "+verb.form), words[1:])
	if words[0] == "exec" {
		argv = slices.Insert(argv, 4, "--") // It goes between the name and the command.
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
	d := diagnosis{topic: "sandbox", good: strings.TrimPrefix(c.opts.confinement(), "sandbox ")}
	switch c.opts.sandbox {
	case noSandbox:
		d.problem = checkLimits(c.opts)
	case dockerSandbox:
		d.good += ", " + c.opts.image
		_, _, d.problem = checkEngine(newDockerCLI(c.ctx), c.opts.sandboxOptions)
	case spriteSandbox:
		_, err := sprites.call("list")
		d.problem = hinted(err, spriteLogin)
	}
	return append(leftSprites(c, sprites), d)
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
