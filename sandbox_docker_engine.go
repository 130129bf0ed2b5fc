package main

// Docker's engine: whether it can do what is asked, and the clients that stay connected to it.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var errPodman = errors.New("this machine has podman in Docker's place, and the sandbox does not support podman\n" +
	"hint: install Docker, or use -sandbox sprite; -no-sandbox runs the agent unconfined")

func newDockerCLI(stopping context.Context) *sandboxCLI {
	return newSandboxCLI(stopping, "docker", 2*time.Minute)
}

// checkEngine makes sure that Docker runs, has the image, and can enforce the limits.
// It gives those as flags for docker run.
func checkEngine(cli *sandboxCLI, o sandboxOptions) (limits []string, isRootless bool, err error) {
	const format = "{{.NCPU}} {{.MemoryLimit}} {{.CPUCfsQuota}} {{.SecurityOptions}}"
	info, err := cli.call("info", "--format", format)
	var cores float64
	var limitsMemory, limitsCPU bool
	fmt.Sscan(info, &cores, &limitsMemory, &limitsCPU)
	if err == nil && cores == 0 {
		err = errors.New("no engine answers")
	}
	if err != nil {
		return nil, false, unreachableEngine(cli, err)
	}

	_, err = cli.call("image", "inspect", "--format", "{{.Id}}", "--", o.image)
	if errors.As(err, new(exitError)) {
		return nil, false, fmt.Errorf("there is no Docker image %s\nhint: ralph image builds it", o.image)
	}
	if err != nil {
		return nil, false, unreachableEngine(cli, err)
	}

	cpus, err := strconv.ParseFloat(cmp.Or(o.cpus, "4"), 64)
	if err != nil || !(cpus > 0) {
		return nil, false, fmt.Errorf("cpus cannot be %q\nhint: it takes a number, such as 2 or 0.5", o.cpus)
	}
	if o.memory != "" && !limitsMemory || o.cpus != "" && !limitsCPU {
		return nil, false, errors.New("this Docker engine cannot limit memory or CPUs\n" +
			"hint: docker info says why; mend that, or drop -memory and -cpus")
	}
	memory := cmp.Or(o.memory, "8g")
	limits = []string{"--pids-limit=4096", "--memory=" + memory, "--memory-swap=" + memory}
	if limitsCPU {
		limits = append(limits, fmt.Sprint("--cpus=", min(cpus, cores)))
	}
	return limits, strings.Contains(info, "rootless"), nil
}

// unreachableEngine explains a failed call. Some systems install podman under the name docker.
func unreachableEngine(cli *sandboxCLI, err error) error {
	version, _ := cli.call("--version")
	if strings.Contains(strings.ToLower(version), "podman") {
		return errPodman
	}
	return fmt.Errorf("cannot reach Docker: %w\nhint: start it; -no-sandbox runs the agent unconfined", err)
}

// A dockerClient is a docker command that lives as long as ralph holds its stdin. It
// has no keeper, because it must outlive a killed ralph to remove the container.
type dockerClient struct {
	cli     *sandboxCLI
	process *exec.Cmd
	stdin   io.WriteCloser
	stdout  io.Reader
}

// startClient sends the greeting, and returns once the command has printed a newline.
func startClient(ctx context.Context, cli *sandboxCLI, greeting string, args ...string) (*dockerClient, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	stderr := &tail{max: 2000}
	process := exec.Command("docker", args...)
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	process.Stderr = stderr
	process.WaitDelay = time.Second

	c := &dockerClient{cli: cli, process: process}
	var err error
	if c.stdin, err = process.StdinPipe(); err != nil {
		return nil, err
	}
	if c.stdout, err = process.StdoutPipe(); err != nil {
		return nil, err
	}
	if err := startOwn(process); err != nil {
		return nil, err
	}
	io.WriteString(c.stdin, greeting)
	if c.answers() {
		return c, nil
	}
	c.close()
	if err := context.Cause(cli.frozen); err != nil {
		return nil, err
	}
	return nil, errors.New(cmp.Or(lastLines(stderr.String(), 4), "docker "+args[0]+" ended at once"))
}

func (c *dockerClient) answers() bool {
	defer c.cli.watch(c.cli.patience)()
	defer context.AfterFunc(c.cli.frozen, c.kill)()
	answer := make([]byte, 1)
	_, err := c.stdout.Read(answer)
	return err == nil && answer[0] == '\n'
}

// close reports whether the command ended well. If it is killed instead, the
// engine still removes the container once it sees that stdin has closed.
func (c *dockerClient) close() bool {
	defer c.cli.watch(c.cli.patience)()
	c.stdin.Close()
	defer context.AfterFunc(c.cli.frozen, c.kill)()
	return c.process.Wait() == nil
}

// kill ends the whole group, because docker may be a script whose child holds the pipes.
func (c *dockerClient) kill() { syscall.Kill(-c.process.Process.Pid, syscall.SIGKILL) }
