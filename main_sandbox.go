package main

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

func (c *cli) image() error {
	var packages []string
	for _, name := range []string{cmp.Or(c.opts.agent, presets[0].name), c.opts.fallback} {
		if p, known := presetFor(name); p.npm != "" {
			packages = append(packages, p.npm)
		} else if known && !c.opts.print && c.opts.file == "" {
			return fmt.Errorf("%s has no npm package\nhint: ralph image -print > Dockerfile, add its installer, then ralph image -file Dockerfile", p.name)
		}
	}
	dockerfile := strings.TrimSpace(fill(embedded("Dockerfile"), map[string]string{"packages": strings.Join(packages, " ")})) + "\n"
	argv := []string{"docker", "build", "--tag=" + c.opts.image, "-"}
	if c.opts.file != "" {
		argv = append(argv[:3], "--file="+absolute(c.opts.file), filepath.Dir(absolute(c.opts.file)))
	}
	if c.opts.print || c.opts.dryRun {
		return printData(either(c.opts.print, dockerfile, quote(argv...)+"\n"))
	}
	shown := sink(func(p []byte) { console.write(os.Stderr, p) })
	status, err := execute(c.ctx, job{argv: argv, stdin: dockerfile, stdout: shown, stderr: shown})
	if err == nil && status != 0 {
		return errors.New("docker build failed\nhint: see above; ralph image -print shows the Dockerfile, and -file builds your own")
	}
	return err
}

// sprite becomes the sprite CLI, for handling a lasting VM by hand.
func (c *cli) sprite() error {
	form := map[string]string{"list": "list", "start": "create --skip-console NAME", "exec": "exec -s NAME --",
		"pull": "file pull -s NAME", "kill": "destroy --force NAME", "attach": "console -s NAME"}[first(c.words)]
	argv, rest := strings.Fields("sprite "+form), c.words[min(1, len(c.words)):]
	i := slices.Index(argv, "NAME")
	if form == "" || i >= 0 && (len(rest) == 0 || strings.HasPrefix(rest[0], "-")) {
		return usagef("sprite needs a verb and a name\n" +
			"hint: ralph sprite list | start NAME | exec NAME COMMAND... | pull NAME REMOTE LOCAL | kill NAME | attach NAME")
	}
	if i >= 0 {
		argv[i], rest = rest[0], rest[1:]
	}
	if first(rest) == "--" {
		rest = rest[1:]
	}
	argv = append(argv, rest...)
	if c.opts.dryRun {
		return printData(quote(argv...) + "\n")
	}
	path, err := exec.LookPath("sprite")
	if err == nil {
		err = syscall.Exec(path, argv, os.Environ())
	}
	return hinted(err, spriteLogin)
}

// examineSandbox is doctor's look at Docker, and at Sprites that runs have left.
func (c *cli) examineSandbox() []diagnosis {
	found := c.leftSprites()
	if c.opts.sandbox == dockerSandbox {
		_, _, err := engine(c.ctx, c.opts)
		found = append(found, diagnosis{topic: "sandbox", good: "docker, " + c.opts.image, problem: err})
	} else if c.opts.sandbox == spriteSandbox {
		_, err := capture(c.ctx, "sprite", "list")
		found = append(found, diagnosis{topic: "sandbox", good: "sprite", problem: hinted(err, spriteLogin)})
	}
	return found
}

// leftSprites finds the VMs of runs that are no more, in any of the repository's work trees.
func (c *cli) leftSprites() (found []diagnosis) {
	refs, _ := c.repo.git("for-each-ref", "--format=%(refname) %(objectname)", spriteRefs)
	trees, _ := c.repo.git("worktree", "list", "--porcelain")
	inUse := slices.ContainsFunc(strings.Split(trees, "\n"), func(line string) bool {
		top, ok := strings.CutPrefix(line, "worktree ")
		return ok && holder(top) != 0
	})
	for _, m := range re(`(ralph-(\d+)-\w+)/last (\w+)`).FindAllStringSubmatch(refs, -1) {
		name, last := m[1], m[3]
		if pid, _ := strconv.Atoi(m[2]); inUse && syscall.Kill(pid, 0) != syscall.ESRCH {
			continue
		}
		found = append(found, diagnosis{topic: "sprite", problem: fmt.Errorf("%s was left by a run", name), fix: func() error {
			if spriteExists(name) {
				if err := synced(name, last, true); err != nil {
					return err
				}
			}
			return destroySprite(c.repo, name)
		}})
	}
	return found
}
