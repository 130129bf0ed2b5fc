package main

// What a policy lets into a sandbox, of either kind: variables, files and hosts.

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// endpointPattern finds a model's address among settings. Its groups are the s of https, the host and the port.
const endpointPattern = `(?im)^[^#\n]*?(?:base_?|amp_)url\W+http(s?)://(?:[^/\s@]*@)?([\w.-]+)(:\d+)?`

// An access is a policy worked out against this machine.
type access struct {
	env   []string // NAME=value, for every command
	files []sandboxFile
	hosts []string // nil if the network is all or none
}

// A sandboxFile is copied in before the first command.
type sandboxFile struct {
	path string // inside
	data []byte
}

// newAccess lets in -env, git's settings, and the agents' variables, files and hosts. home is the home folder inside.
func newAccess(p policy, git *sandboxGit, home string) (*access, error) {
	if err := checkListsAreReachable(p); err != nil {
		return nil, err
	}
	settings := passedVariables(p) // Any of these may name a model's address.
	a := &access{env: slices.Concat(settings, git.env()), files: git.files}
	hosts := commas(strings.ToLower(p.opts.network))
	for _, l := range p.logins {
		settings = append(settings, l.ownEnv...)
		hosts = append(hosts, l.hosts...)
		for belowHome, onHost := range l.files {
			// A login has several possible files, and most are absent.
			if data, err := readFile(onHost); err == nil {
				a.files = append(a.files, sandboxFile{filepath.Join(home, belowHome), data})
				settings = append(settings, string(data))
			}
		}
	}
	if p.opts.network != "all" && p.opts.network != "none" {
		a.hosts = append(hosts, endpoints(strings.Join(settings, "\n"))...)
	}
	return a, nil
}

func checkListsAreReachable(p policy) error {
	for _, list := range p.lists {
		_, inProject := within(p.repo.top, list)
		_, inItem := within(p.itemDir, list)
		if !inProject && !inItem && exists(list) {
			return fmt.Errorf("the task list %s is outside the project, where the sandbox cannot reach\n"+
				"hint: move it in", list)
		}
	}
	return nil
}

// passedVariables gives NAME=value for each variable that -env or a login names, and that is set.
func passedVariables(p policy) (env []string) {
	names := slices.Clone(p.opts.env)
	for _, l := range p.logins {
		names = append(names, l.variables...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if value, isSet := os.LookupEnv(name); isSet {
			env = append(env, name+"="+value)
		} else if slices.Contains(p.opts.env, name) {
			p.warn("-env " + name + " is not set")
		}
	}
	return env
}

// endpoints gives host:port for each custom endpoint that the settings name.
func endpoints(settings string) (hosts []string) {
	for _, match := range re(endpointPattern).FindAllStringSubmatch(settings, -1) {
		port := match[3]
		if port == "" && match[1] == "s" {
			port = ":443"
		} else if port == "" {
			port = ":80"
		}
		hosts = append(hosts, strings.ToLower(match[2])+port)
	}
	return hosts
}
