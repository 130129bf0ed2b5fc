package main

// The events. Exported fields are the contract with users; the others serve the views.

import (
	"fmt"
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
