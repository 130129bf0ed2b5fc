package main

// Events: the only way in which a loop reports. Their exported fields are the contract with users, and
// the other fields serve the views. Here too are the outcomes of a run, and the notifications.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
)

type event interface{ head() *header }

type eventKind string

const (
	eventStart     eventKind = "start"
	eventIteration eventKind = "iteration"
	eventReview    eventKind = "review"
	eventAside     eventKind = "aside"
	eventWait      eventKind = "wait"
	eventStop      eventKind = "stop"
)

// A phaseName is also a command, a table in ralph.toml and $RALPH_PHASE. Building has none.
type phaseName string

const (
	phaseBuild     phaseName = ""
	phaseCritic    phaseName = "critic"
	phaseReview    phaseName = "review"
	phasePRD       phaseName = "prd"
	phaseResearch  phaseName = "research"
	phasePlan      phaseName = "plan"
	phaseImplement phaseName = "implement"
	phaseCritique  phaseName = "critique"
	phasePR        phaseName = "pr"
	phaseComplete  phaseName = "complete"
	phaseRevise    phaseName = "revise"
	phaseDrop      phaseName = "drop"
	phaseIdeas     phaseName = "ideas"
)

// A header opens every event.
type header struct {
	Event  eventKind `json:"event"`
	Time   string    `json:"time"`
	Item   string    `json:"item,omitempty"`
	Phase  phaseName `json:"phase,omitempty"`
	Job    string    `json:"job,omitempty"`
	Number int       `json:"number,omitempty"` // of the iteration that it is about, counted through the job's runs

	soFar      result   // how the run stands with this event
	newCommits []string // the run's commits since its last event
}

func (h *header) head() *header { return h }

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

type startEvent struct {
	header
	Run           string `json:"run"`
	Agent         string `json:"agent"`
	Prompt        string `json:"prompt"`
	MaxIterations int    `json:"max_iterations"`
	Folder        string `json:"folder,omitempty"` // where it runs, if that is below the top of the work tree

	began     time.Time
	sandboxed bool
	settings  string
}

type checkResult string

const (
	checkNone checkResult = "none"
	checkPass checkResult = "pass"
	checkFail checkResult = "fail"
)

// An iterationEvent also reports a reviewer's turn, as eventReview.
type iterationEvent struct {
	header
	N          int         `json:"n"`
	Seconds    float64     `json:"seconds"`
	AgentExit  int         `json:"agent_exit"`
	Signal     nullable    `json:"signal"`
	Changed    bool        `json:"changed"`
	Check      checkResult `json:"check"`
	Commits    []string    `json:"commits"`
	Message    string      `json:"message"`
	Finished   []string    `json:"finished,omitempty"` // the tasks that it finished, as Task names them
	Tasks      *progress   `json:"tasks,omitempty"`
	Cost       *float64    `json:"cost_usd,omitempty"`
	Tokens     tokens      `json:"tokens,omitzero"`
	Error      string      `json:"error,omitempty"`
	Task       string      `json:"task,omitempty"` // its id, or its title if it has none
	Title      string      `json:"title,omitempty"`
	CheckError string      `json:"check_error,omitempty"`
	Call       int         `json:"call"`             // the number of its files in calls/
	Doubts     findings    `json:"doubts,omitempty"` // those that this iteration raised
	Notes      findings    `json:"notes,omitempty"`
	Verdict    string      `json:"verdict,omitempty"`
	Refusal    string      `json:"refusal,omitempty"`   // why the agent's claim was not believed
	CutShort   bool        `json:"cut_short,omitempty"` // The run was stopped while the agent worked.

	checkBroke bool // The check has just started to fail.
}

// remarks say how an iteration went, if not plainly well. The terminal and ralph log both show them.
func (e *iterationEvent) remarks() (remarks []string) {
	switch {
	case e.CutShort:
		remarks = append(remarks, "cut short")
	case e.Error != "":
		remarks = append(remarks, "failed: "+e.Error)
	case !e.Changed && e.Verdict == "":
		remarks = append(remarks, "no change")
	}
	if e.Refusal != "" {
		remarks = append(remarks, "claim refused: "+e.Refusal)
	}
	if e.Verdict != "" {
		remarks = append(remarks, e.Verdict)
	}
	return remarks
}

// judgement is what came of a review.
func (e *iterationEvent) judgement() string { return cmp.Or(e.Verdict, e.Error, "no verdict") }

type asideEvent struct {
	header
	Task     string `json:"task"`
	Title    string `json:"title,omitempty"`
	Attempts int    `json:"attempts"`
}

type waitEvent struct {
	header
	Until time.Time `json:"until"`
	Why   string    `json:"why"`
}

func (e *waitEvent) String() string {
	return fmt.Sprintf("waiting until %s: %s", e.Until.Local().Format(time.DateTime), e.Why)
}

type stopEvent struct {
	header
	result
	Commits []string `json:"commits,omitempty"` // what -commit made of an earlier run's work, with no iteration

	end     outcome
	summary summary
}

// A summary is what is shown beside a result, at the end of a run or by status. Any part may be empty.
type summary struct {
	job        string // the totals of all the job's runs
	tasks      string
	aside      string
	checkSince string // since when the check has failed
	commits    string
	refused    string // the hosts that the sandbox kept the agent from
	lostWork   string

	log    string // where to read more
	review string // commands that show the work
	again  string // the command that goes on
}

// A result is how a run stands, or how it ended.
type result struct {
	Reason     reason    `json:"reason,omitempty"`
	Exit       *int      `json:"exit,omitempty"`
	Iterations int       `json:"iterations"`
	Seconds    float64   `json:"seconds"`
	Cost       *float64  `json:"cost_usd,omitempty"`
	Tokens     tokens    `json:"tokens,omitzero"`
	Tasks      *progress `json:"tasks,omitempty"`
	Detail     string    `json:"detail,omitempty"`
	CheckError string    `json:"check_error,omitempty"`
	Failures   int       `json:"failures,omitempty"`
	Waits      int       `json:"waits,omitempty"`
	SetAside   []string  `json:"set_aside,omitempty"`
	Doubts     findings  `json:"doubts,omitempty"`
	Notes      findings  `json:"notes,omitempty"`
	Unchecked  bool      `json:"unchecked,omitempty"` // The run succeeded with no check and no review.
}

func (r result) isSuccess() bool { return r.Exit != nil && *r.Exit == 0 }

// verdict is the reason, and how far a success can be believed.
func (r result) verdict() string {
	text := string(r.Reason)
	if !r.isSuccess() {
		return text
	}
	if r.Unchecked {
		text += ", unchecked"
	}
	if len(r.Doubts) > 0 {
		text += ", with " + count(len(r.Doubts), "doubt")
	}
	return text
}

// endedBy is the result with its outcome.
func (r result) endedBy(end outcome) result {
	r.Reason = end.reason
	r.Exit = &end.exit
	r.Detail = end.detail
	return r
}

// rows lays out a result, for the end of a run and for status.
func (r result) rows(s summary) string {
	var ran, check string
	if r.Iterations > 0 || r.Seconds > 0 { // A phase that is no loop has neither.
		took := count(r.Iterations, "iteration") + " in " + span(r.Seconds)
		ran = joinNonEmpty(", ", took, spending{r.Cost, r.Tokens}.String())
	}
	if r.CheckError != "" {
		check = joinNonEmpty("\n", s.checkSince, lastLines(r.CheckError, 5))
	}
	trouble := []string{counted(r.Failures, "failure"), counted(r.Waits, "wait"), counted(len(r.Doubts), "doubt")}

	return rows(
		"ran", ran,
		"job", s.job,
		"trouble", joinNonEmpty(", ", trouble...),
		"tasks", s.tasks,
		"aside", s.aside,
		"check", check,
		"doubts", r.Doubts.lines(shownFindings, ""),
		"notes", r.Notes.lines(shownFindings, ""),
		"commits", s.commits,
		"refused", s.refused,
		"log", s.log,
		"review", s.review,
		"go on", s.again)
}

// A reason is why a run stopped.
type reason string

const (
	reasonDone          reason = "done"
	reasonIdle          reason = "idle"
	reasonError         reason = "error"
	reasonMaxIterations reason = "max-iterations"
	reasonMaxTime       reason = "max-time"
	reasonMaxCost       reason = "max-cost"
	reasonMaxTokens     reason = "max-tokens"
	reasonStalled       reason = "stalled"
	reasonBlocked       reason = "blocked"
	reasonDoubted       reason = "doubted"
	reasonRejected      reason = "rejected"
	reasonAgentFailed   reason = "agent-failed"
	reasonInterrupted   reason = "interrupted"
	reasonCancelled     reason = "cancelled"
	reasonKilled        reason = "killed" // Status gives this to a run that died without a reason.
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitLimit       = 3
	exitStuck       = 4
	exitAgentFailed = 5
	exitStopped     = 130
)

var exitCodes = map[reason]int{
	reasonError:         exitFailure,
	reasonMaxIterations: exitLimit,
	reasonMaxTime:       exitLimit,
	reasonMaxCost:       exitLimit,
	reasonMaxTokens:     exitLimit,
	reasonStalled:       exitStuck,
	reasonBlocked:       exitStuck,
	reasonDoubted:       exitStuck,
	reasonRejected:      exitStuck,
	reasonAgentFailed:   exitAgentFailed,
	reasonCancelled:     exitStopped,
}

// An outcome is the end of a run. The zero outcome means that it goes on.
type outcome struct {
	reason reason
	exit   int
	detail string
}

func because(r reason, format string, args ...any) outcome {
	return outcome{r, exitCodes[r], fmt.Sprintf(format, args...)}
}

func (o outcome) isEnd() bool     { return o.reason != "" }
func (o outcome) isSuccess() bool { return o.isEnd() && o.exit == 0 }

// A halt is an error that cuts a run short for a reason of its own, such as a
// signal or a spent budget. It is never a success.
type halt struct{ end outcome }

func (h halt) Error() string {
	if h.end.reason == reasonError {
		return h.end.detail
	}
	return string(h.end.reason) + ": " + h.end.detail
}

func interruptedBy(sig syscall.Signal, detail string) error {
	return halt{outcome{reasonInterrupted, 128 + int(sig), detail}}
}

// outcomeOf is the ending that err amounts to. An error that follows an
// interruption is put down to that.
func outcomeOf(ctx context.Context, err error) outcome {
	var h halt
	if errors.As(err, &h) || errors.As(context.Cause(ctx), &h) {
		return h.end
	}
	return because(reasonError, "%v", err)
}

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
