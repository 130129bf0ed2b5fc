package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
)

var version string // set by release.sh

func printVersion(c *cli) error {
	name := version
	if name == "" {
		name = stampedCommit()
	}
	if name == "" {
		name = checkoutsCommit(c.ctx)
	}
	if name == "" {
		name = "(commit unknown: build it in a clone, with -buildvcs=true)"
	}
	return printData("ralph " + name + "\n")
}

// stampedCommit is the commit that Go recorded in the binary, if it did.
func stampedCommit() string {
	var commit, dirty string
	info, _ := debug.ReadBuildInfo()
	for _, s := range info.Settings {
		if s.Key == "vcs.revision" {
			commit = s.Value
		}
		if s.Key == "vcs.modified" && s.Value == "true" {
			dirty = "-dirty"
		}
	}
	return fmt.Sprintf("%.12s%s", commit, dirty)
}

// checkoutsCommit is the commit that the source folder was at when the binary was written.
// Go records none for go run, with -buildvcs=false, or in a linked worktree.
func checkoutsCommit(ctx context.Context) string {
	_, file, _, _ := runtime.Caller(0)
	source := filepath.Dir(file)
	binary, err := os.Executable()
	if err != nil || !filepath.IsAbs(source) {
		return ""
	}

	then := fmt.Sprintf("HEAD@{%d}", modTime(binary).Unix())
	commit, err := (&repo{top: source}).host(ctx, "", "--git-dir=.git", "rev-parse", "--short=12", then)
	if err != nil {
		return ""
	}
	return commit + " (from the reflog of " + source + ")"
}
