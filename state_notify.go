package main

// Events as notifications: -notify, and the targets of amackillop/ralph's config.

import (
	"context"
	"os"
	"strings"
	"time"
)

// news is an event that somebody who is away wants to hear of.
type news struct {
	target  string // webhook:URL, desktop, sound or nothing
	message string
	result  result
}

func newsOf(e event, opts reportOptions) (news, bool) {
	switch e := e.(type) {
	case *waitEvent:
		return news{}, true
	case *iterationEvent:
		return news{opts.onError, "the check fails", e.soFar}, e.checkBroke
	case *stopEvent:
		n := news{opts.onError, joinNonEmpty(": ", string(e.Reason), e.end.detail), e.result}
		if e.end.isSuccess() {
			n.target = opts.onComplete
		}
		return n, true
	}
	return news{}, false
}

// notify gives the event's line to the user's command, and the news to its target.
// Neither can fail the run, or hold it for long.
func notify(out *printer, command string, line []byte, n news) {
	send := func(stdin string, argv ...string) {
		sender := cmd{argv: argv, stdin: stdin, limit: 10 * time.Second}
		if _, err := sender.output(context.Background(), execute); err != nil {
			out.warn("a notification failed: %s", firstLine(err))
		}
	}
	if command != "" {
		send(string(line), shell(command)...)
	}
	switch url := strings.TrimPrefix(n.target, "webhook:"); {
	case n.target == "sound":
		console.write(os.Stderr, []byte("\a"))
	case n.target == "desktop" && installed("osascript"):
		const display = `display notification (item 1 of argv) with title "ralph"`
		send("", "osascript", "-e", "on run argv", "-e", display, "-e", "end run", n.message)
	case n.target == "desktop":
		send("", "notify-send", "ralph", n.message)
	case strings.HasPrefix(url, "http"):
		send(webhookConfig(url, n), "curl", "-fsS", "-H", "Content-Type: application/json", "-K", "-")
	}
}

// webhookConfig is a config file for curl, which keeps the address out of its argv.
func webhookConfig(url string, n news) string {
	kind := "error"
	if n.result.isSuccess() {
		kind = "complete"
	}
	body := encode(object{
		field("event", kind),
		field("iteration", n.result.Iterations),
		field("message", n.message),
		field("timestamp", stamp(time.Now())),
		field("context", n.result),
	}, "")
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", "").Replace
	return `url = "` + escape(url) + "\"\n" + `data-binary = "` + escape(string(body)) + "\"\n"
}

// reportFailureToStart gives the stop event of a run that ended before it had a journal.
func reportFailureToStart(end outcome, out *printer, opts reportOptions, isDryRun bool) {
	e := &stopEvent{header: header{Event: eventStop, Time: stamp(time.Now())}, result: result{}.endedBy(end), end: end}
	line := encode(e, "")
	if opts.json && end.exit != exitUsage {
		console.stream(line)
	}
	if n, _ := newsOf(e, opts); !isDryRun {
		notify(out, opts.notify, line, n)
	}
}
