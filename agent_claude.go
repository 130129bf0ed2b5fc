package main

// The decoder for claude, whose stream amp, qwen and cursor have taken over.
//
// All decoders ignore Unmarshal's error. It fills in the fields that fit, and an
// event that is unknown or broken matches no case.

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

type claudeEvent struct {
	Type, Subtype string
	Error         errorText

	// These belong to an assistant event.
	Parent  string `json:"parent_tool_use_id"`
	Message struct {
		ID      string
		Usage   usage
		Content []struct {
			Type, Text, Name string
			Input            toolInput
		}
	}

	// These belong to a result.
	Result         string
	Errors         []string
	IsError        bool     `json:"is_error"`
	ErrorStatus    int      `json:"api_error_status"`
	StopReason     string   `json:"stop_reason"`
	TerminalReason string   `json:"terminal_reason"`
	Cost           *float64 `json:"total_cost_usd"`
	Denials        []struct {
		Tool  string    `json:"tool_name"`
		Input toolInput `json:"tool_input"`
	} `json:"permission_denials"`
	Usage      usage
	ModelUsage map[string]struct {
		InputTokens, OutputTokens, CacheReadInputTokens, CacheCreationInputTokens int
	}

	// These belong to system events.
	APIKeySource string
	Attempt      int
	RetryStatus  int `json:"error_status"`
	Tasks        []backgroundTask
	TaskID       string `json:"task_id"`
	TaskType     string `json:"task_type"`
	Description  string
	Backgrounded bool `json:"is_backgrounded"`

	Limit struct {
		Status, OverageStatus string
		ResetsAt              int64
		IsUsingOverage        bool
	} `json:"rate_limit_info"`
}

// An errorText is a string, or an object that has a message.
type errorText string

func (e *errorText) UnmarshalJSON(data []byte) error {
	var text string
	var object struct{ Message string }
	json.Unmarshal(data, &text)
	json.Unmarshal(data, &object)
	*e = errorText(cmp.Or(text, object.Message))
	return nil
}

// A backgroundTask is a command or a subagent that claude has not waited for.
type backgroundTask struct {
	ID          string `json:"task_id"`
	Type        string `json:"task_type"`
	Description string
}

var claudeErrorStatuses = map[errorText]int{
	"authentication_failed": 401,
	"rate_limit":            429,
	"server_error":          500,
	"overloaded":            529,
}

func decodeClaude(l *listener, line []byte) {
	var e claudeEvent
	json.Unmarshal(line, &e)
	switch e.Type {
	case "assistant":
		e.hearMessage(l)
	case "system":
		e.hearSystem(l)
	case "rate_limit_event":
		e.hearLimit(l)
	case "result":
		e.hearTotals(l)
		e.hearResult(l)
	}
}

func (e *claudeEvent) hearMessage(l *listener) {
	if e.Error != "" && e.Parent == "" {
		l.trouble(claudeErrorStatuses[e.Error], "")
		l.reply.isUnpaid = e.Error == "billing_error"
		return
	}
	if e.Message.ID == "" || e.Message.ID != l.reply.lastMessageID {
		l.reply.lastMessageID = e.Message.ID
		l.reply.unbilled = l.reply.unbilled.plus(e.Message.Usage.tokens())
	}
	if e.Parent != "" {
		// A subagent's words are no final message, and its work undoes no result.
		for _, block := range e.Message.Content {
			if block.Type == "tool_use" {
				l.doing(block.Name + " " + block.Input.String())
			}
		}
		return
	}
	l.watch.set(agentWorking)
	for _, block := range e.Message.Content {
		l.speak(block.Text)
		if block.Type == "tool_use" {
			l.tool(block.Name, block.Input)
		}
	}
}

func (e *claudeEvent) hearSystem(l *listener) {
	switch e.Subtype {
	case "init":
		// This opens each further turn, before a slow model has said anything.
		l.watch.set(agentWorking)
		if e.APIKeySource == "ANTHROPIC_API_KEY" && l.keyPays != nil {
			l.keyPays()
		}
	case "api_retry":
		// claude would retry a refused login for minutes. It gets one more try, which may renew a token.
		if e.RetryStatus == 401 && e.Attempt > 1 {
			l.fail(401, "the service answered 401")
		}
	case "background_tasks_changed":
		l.reply.background = e.Tasks
	case "task_started":
		if e.Backgrounded && !slices.ContainsFunc(l.reply.background, e.isAbout) {
			l.reply.background = append(l.reply.background, backgroundTask{e.TaskID, e.TaskType, e.Description})
		}
	case "task_notification":
		l.reply.background = slices.DeleteFunc(l.reply.background, e.isAbout)
	}
}

func (e *claudeEvent) isAbout(task backgroundTask) bool { return task.ID == e.TaskID }

func (e *claudeEvent) hearLimit(l *listener) {
	rejected := e.Limit.Status == "rejected"
	l.reply.resets = time.Time{}
	switch {
	case e.Limit.IsUsingOverage, rejected && strings.HasPrefix(e.Limit.OverageStatus, "allowed"):
		l.reply.extraUsage = true
	case rejected:
		l.reply.resets = time.Unix(e.Limit.ResetsAt, 0)
	}
}

// hearTotals takes a result's cost and tokens. Usage covers only the main agent
// since the last result. The others are running totals, with subagents in them.
func (e *claudeEvent) hearTotals(l *listener) {
	if e.Cost != nil && (l.reply.cost == nil || *e.Cost > *l.reply.cost) {
		l.reply.cost = e.Cost
	}
	var total tokens
	for _, model := range e.ModelUsage {
		total.Input += model.InputTokens + model.CacheCreationInputTokens
		total.Output += model.OutputTokens
		total.Cached += model.CacheReadInputTokens
	}
	if total == (tokens{}) {
		total = l.reply.tokens.plus(cmp.Or(e.Usage.tokens(), l.reply.unbilled))
	}
	l.reply.tokens = total
	l.reply.unbilled = tokens{}
}

func (e *claudeEvent) hearResult(l *listener) {
	var denied []string
	for _, d := range e.Denials {
		denied = append(denied, clip(hide(joinNonEmpty(" ", d.Tool, d.Input.String())), 200))
	}
	if len(denied) > 0 {
		l.request.warn(l.preset.name + " was denied: " + abbreviate(distinct(denied)) +
			"\nhint: its permission settings or its hooks refuse that")
	}

	if e.IsError || strings.HasPrefix(e.Subtype, "error") {
		text := cmp.Or(e.Result, string(e.Error), strings.Join(e.Errors, "; "))
		l.fail(cmp.Or(e.ErrorStatus, l.reply.status), text)
		l.reply.oddity = cmp.Or(e.TerminalReason, e.Subtype)
		return
	}

	text := strings.TrimSpace(e.Result)
	isRemark := l.reply.message == "" && text == strings.TrimSpace(l.reply.remark)
	if !isRemark && text != strings.TrimSpace(l.reply.message) {
		l.speak(e.Result)
	}
	if l.reply.result == noResult {
		l.reply.oddity = e.oddity()
		if text == "" || e.wasCutOff() {
			l.reply.message = ""
		}
	}
	l.finish()
	awaitBackground(l)
}

// wasCutOff reports whether something stopped the model before its last word.
func (e *claudeEvent) wasCutOff() bool {
	return e.TerminalReason == "hook_stopped" || slices.Contains(cutOffReasons, e.StopReason)
}

var cutOffReasons = []string{"max_tokens", "model_context_window_exceeded", "refusal"}

func (e *claudeEvent) oddity() string {
	if slices.Contains(cutOffReasons, e.StopReason) {
		return e.StopReason
	}
	if e.TerminalReason == "completed" {
		return ""
	}
	return e.TerminalReason
}

// awaitBackground keeps the turn open while claude has work in flight, since it
// goes on when that ends. After a signal, a shell command in flight is taken for a server, and not awaited.
func awaitBackground(l *listener) {
	var awaited []string
	for _, task := range l.reply.background {
		if task.Type != "local_bash" || !l.signalled() {
			awaited = append(awaited, cmp.Or(task.Description, "a task"))
		}
	}
	if len(awaited) == 0 {
		return
	}
	if l.reply.result == goodResult && !l.signalled() {
		l.reply.result = interimResult
	}
	l.watch.set(agentWaiting)
	l.doing("waiting for " + abbreviate(awaited))
}

// decodeCursor differs from claude's in its tool calls, and in that a result joins every message.
func decodeCursor(l *listener, line []byte) {
	var e struct {
		Type, Subtype string
		IsError       bool                                `json:"is_error"`
		Call          map[string]struct{ Args toolInput } `json:"tool_call"`
	}
	json.Unmarshal(line, &e)
	hasSpoken := l.reply.message != "" || l.reply.remark != ""
	switch {
	case e.Type == "tool_call" && e.Subtype == "started":
		for name, call := range e.Call {
			l.tool(strings.TrimSuffix(name, "ToolCall"), call.Args)
		}
	case e.Type == "result" && !e.IsError && hasSpoken:
		l.finish()
	default:
		decodeClaude(l, line)
	}
}
