package main

// Telling people and programs how a run goes: lines, events, state and notifications.

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func (w *workspace) settings(o *options, a *agent, g goal) string {
	gate := join(" and ", o.check, o.until)
	return oneLine(join(", ", when(w.item != "", string(g.phase)), "prompt "+g.name, "agent "+join(" ", clip(a.name, 80), o.model),
		when(g.list.path != "", "list "+relative(g.list.path)), either(gate != "" && !g.ungated, "check "+gate, "no check"),
		either(o.n > 0, "up to "+count(o.n, "iteration"), "no iteration limit"),
		either(o.sandbox != noSandbox, "sandbox "+string(o.sandbox), "unconfined")))
}

func (w *workspace) dryRun(o *options, g goal) error {
	l := &loop{workspace: w, goal: g, o: o}
	l.list = cmp.Or(l.list, &tracker{})
	l.list.out, l.list.trusted, w.box = w.out, func(string) error { return nil }, &host{}
	agents, err := o.agents()
	text, unread := g.prompt()
	if err := cmp.Or(err, unread, l.list.begin(g.ungated)); err != nil {
		return err
	}
	s, _ := readState(filepath.Join(w.home, runDir))
	w.store = &store{state: s}
	l.list.update(false, 0)
	console.write(os.Stdout, fmt.Appendf(nil, "%s\n%s  command  %s\n\n%s%s", w.settings(o, agents[0], l.goal), o.describe(),
		quote(agents[0].argv...), text, l.note(evidence{turn: &turn{}})))
	return nil
}

// live says on the live line what is going on.
func (l *loop) live(doing string) {
	n := fmt.Sprint("iteration ", l.spent+l.tally.iterations+1, when(l.o.n > 0, fmt.Sprint("/", l.o.n)))
	rest := join("  ", dollars(l.cost), l.list.progress().bar(), doing)
	l.doing.Store(func() string {
		return fmt.Sprintf("%s%s  %v  %s", l.out.mark, n, time.Since(l.began).Round(time.Second), rest)
	})
}

func (l *loop) header(kind eventKind) header {
	return header{kind, stamp(time.Now()), l.item, phaseName(when(l.item != "", string(l.phase)))}
}

// An event is anything that opens with a header.
type event interface{ kind() eventKind }

func (h header) kind() eventKind { return h.Event }

func (l *loop) emit(e event) []byte {
	line := encode(e, "")
	if l.store.events.Write(line); l.o.json {
		console.write(os.Stdout, line)
	}
	return line
}

func (l *loop) waiting(until time.Time, why string) {
	text := fmt.Sprintf("waiting until %s: %s", until.Format(time.DateTime), why)
	l.out.say("%s", text)
	l.live(text)
	l.store.Detail = text
	l.store.save()
	l.store.Detail = ""
	l.notify(l.emit(waitEvent{l.header("wait"), stamp(until), why}), "", "")
}

// record puts an iteration in the events, on the screen and in the state.
func (l *loop) record(e evidence, commits []string) error {
	event := iterationEvent{header: l.header("iteration"), N: l.spent + l.tally.iterations, Seconds: seconds(time.Since(e.began)),
		AgentExit: e.exit, Changed: e.changed, Check: e.check, Commits: append([]string{}, commits...),
		Message: strings.TrimSpace(lastBytes(e.message, 16<<10)), Tasks: l.list.progress(), Cost: e.cost, Tokens: e.tokens, Error: e.why}
	if e.claim != "" {
		event.Signal = &e.claim
	}
	line := l.emit(event)
	l.out.say("%v", event)
	if against := e.against(); e.claim == claimComplete && against != "" {
		l.out.say("claim refused: %s", against)
	}
	if e.check == checkFail && l.store.CheckError == "" {
		l.notify(line, l.o.onError, "the check fails")
	}
	if e.check != checkNone || !l.ungated && e.outcome == succeeded {
		l.store.CheckError, l.store.Unanswered = e.checkOutput, e.checkOutput
	}
	l.typed = ""
	return l.save()
}

func (l *loop) save() error {
	s := l.store
	s.Iterations, s.Seconds, s.Cost, s.Tasks = l.tally.iterations, seconds(time.Since(l.began)), l.cost, l.list.progress()
	s.Commits, l.saved = append(s.Commits, l.commits[l.saved:]...), len(l.commits)
	if paths := l.seen.uncommitted(l.found); l.found != nil && l.repo.isGit() {
		s.Uncommitted = map[string]string{}
		for _, path := range paths[:min(len(paths), keptCommits)] {
			s.Uncommitted[path] = l.seen.Files[path]
		}
	}
	if l.remember != nil {
		return cmp.Or(s.save(), l.remember())
	}
	return s.save()
}

// finish records why the loop stopped, and sums the run up.
func (l *loop) finish(stop halt) halt {
	s := l.store
	s.Reason, s.Exit, s.Detail = stop.reason, &stop.exit, join("; ", stop.detail, when(l.unpushed != "", "not pushed: "+l.unpushed))
	if err := l.save(); err != nil && stop.reason != broke {
		l.out.fail(err)
	}
	line := l.emit(stopEvent{l.header("stop"), s.result})
	text := "ralph: " + join(" ", when(l.item != "", string(l.phase)), stop.Error()) + "\n"
	if stop.reason == broke {
		text = "ralph: " + stop.detail + "\n"
	}
	if !l.o.quiet && l.tally.iterations > 0 && (l.item == "" || stop.exit != 0) {
		dirty := len(l.seen.uncommitted(l.found)) > 0
		text += rows("ran", s.result.String(), "tasks", join(", ", s.Tasks.bar(), l.list.remaining()), "check", lastLines(s.CheckError, 5),
			"commits", when(l.repo.isGit(), join(", ", fmt.Sprint(len(l.commits)), when(dirty, "and uncommitted changes"),
				when(l.unpushed != "", "not pushed: "+l.unpushed))),
			"refused", strings.Join(l.refusedHosts(), ", "), "log", relative(s.output.path),
			"review", when(l.repo.isGit() && l.item == "", join("; ",
				when(len(l.commits) > 0, "git log -p "+when(l.first.Head != "", l.first.Head[:min(10, len(l.first.Head))]+"..")), when(dirty, "git status"))),
			"go on", when(stop.exit != 0, quote(append([]string{"ralph"}, os.Args[1:]...)...)+when(l.name == "stdin", " (with the same stdin)")))
	}
	l.out.print(!l.o.quiet || stop.exit != 0, map[bool]colour{true: green, false: red}[stop.exit == 0], text)
	l.notify(line, map[bool]string{true: l.o.onComplete, false: l.o.onError}[stop.exit == 0], stop.Error())
	return stop
}

// notify runs -notify, and tells a target from amackillop/ralph's config.
func (l *loop) notify(event []byte, target, message string) {
	send := func(j job) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		if _, err := runner(execute).output(ctx, j); err != nil {
			l.out.warn("a notification failed: %s", firstLine(err))
		}
	}
	if l.o.notify != "" {
		send(job{argv: shell(l.o.notify), stdin: bytes.NewReader(event)})
	}
	if j := notifier(target, message, l.store.result); j.argv != nil {
		send(j)
	}
}

// notifier is the command for a target. A webhook's address stays out of its argv.
func notifier(target, message string, r result) job {
	url := strings.TrimPrefix(target, "webhook:")
	switch {
	case target == "sound":
		console.write(os.Stderr, []byte("\a"))
	case target == "desktop" && installed("osascript"):
		return job{argv: []string{"osascript", "-e", "on run argv", "-e", `display notification (item 1 of argv) with title "ralph"`, "-e",
			"end run", message}}
	case target == "desktop":
		return job{argv: []string{"notify-send", "ralph", message}}
	case strings.HasPrefix(url, "http"):
		body := encode(struct {
			Event     string `json:"event"`
			Iteration int    `json:"iteration"`
			Message   string `json:"message"`
			Timestamp string `json:"timestamp"`
			Context   result `json:"context"`
		}{either(r.Exit != nil && *r.Exit == 0, "complete", "error"), r.Iterations, message, stamp(time.Now()), r}, "")
		escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", "").Replace
		config := fmt.Sprintf("url = \"%s\"\ndata-binary = \"%s\"\n", escape(url), escape(string(body)))
		return job{argv: []string{"curl", "-fsS", "-H", "Content-Type: application/json", "-K", "-"}, stdin: strings.NewReader(config)}
	}
	return job{}
}

func (w *workspace) refuse(host string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.refused, host) && len(w.refused) < 100 {
		w.refused = append(w.refused, host)
		w.out.warn("refused %s, which is not on the -network list", host)
	}
}

func (w *workspace) refusedHosts() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.refused
}
