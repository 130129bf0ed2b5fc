package main

// The decoders, one for each kind of stream. amp, qwen and cursor have taken over claude's, and kilo opencode's.
//
// All of them ignore Unmarshal's error. It fills in the fields that fit, and an
// event that is unknown or broken matches no case.

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// usage is how claude, codex and gemini count tokens. Each has its own name for the cached ones.
type usage struct {
	Input        int `json:"input_tokens"`
	Output       int `json:"output_tokens"`
	CacheWritten int `json:"cache_creation_input_tokens"`
	ClaudeCached int `json:"cache_read_input_tokens"`
	CodexCached  int `json:"cached_input_tokens"`
	GeminiCached int `json:"cached"`
}

func (u usage) tokens() tokens {
	return tokens{
		Input:  u.Input + u.CacheWritten,
		Output: u.Output,
		Cached: u.ClaudeCached + u.CodexCached + u.GeminiCached,
	}
}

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

	Limit struct {
		Status, OverageStatus string
		ResetsAt              int64
		IsUsingOverage        bool
	} `json:"rate_limit_info"`
}

// An errorText is a string, or an object that has a message.
type errorText string

func (e *errorText) UnmarshalJSON(data []byte) error {
	var object struct{ Message string }
	json.Unmarshal(data, &object.Message)
	json.Unmarshal(data, &object)
	*e = errorText(object.Message)
	return nil
}

// A backgroundTask is a command or a subagent that claude has not waited for.
type backgroundTask struct {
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
	switch {
	case e.Type == "assistant":
		e.hearMessage(l)
	case e.Type == "result":
		e.hearTotals(l)
		e.hearResult(l)
	case e.Subtype == "init":
		// This opens each further turn, before a slow model has said anything.
		l.watch.set(agentWorking)
		if e.APIKeySource == "ANTHROPIC_API_KEY" && l.keyPays != nil {
			l.keyPays()
		}
	case e.Subtype == "api_retry" && e.RetryStatus == 401 && e.Attempt > 1:
		// claude would retry a refused login for minutes. It gets one more try, which may renew a token.
		l.fail(401, "the service answered 401")
	case e.Subtype == "background_tasks_changed":
		l.reply.background = e.Tasks
	case e.Type == "rate_limit_event":
		rejected := e.Limit.Status == "rejected"
		l.reply.resets = time.Time{}
		if e.Limit.IsUsingOverage || rejected && strings.HasPrefix(e.Limit.OverageStatus, "allowed") {
			l.request.warn(l.preset.name + " is past its plan's limit and goes on with paid extra usage")
		} else if rejected {
			l.reply.resets = time.Unix(e.Limit.ResetsAt, 0)
		}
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
		return // A subagent's words are no final message, and its work undoes no result.
	}
	l.watch.set(agentWorking)
	for _, block := range e.Message.Content {
		l.speak(block.Text)
		if block.Type == "tool_use" {
			l.tool(block.Name, block.Input)
		}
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
	cutOffReasons := []string{"max_tokens", "model_context_window_exceeded", "refusal"}
	isCutOff := e.TerminalReason == "hook_stopped" || slices.Contains(cutOffReasons, e.StopReason)
	if l.reply.result == noResult && (text == "" || isCutOff) {
		l.reply.oddity = joinNonEmpty(", ", e.StopReason, e.TerminalReason)
		l.reply.message = ""
	}
	l.finish()

	// The turn stays open while claude has work in flight, since it goes on when that ends.
	// After a signal, a shell command in flight is taken for a server, and not awaited.
	signalled, _ := findClaim(l.reply.message, l.request.prompt, l.request.signals.complete)
	var awaited []string
	for _, task := range l.reply.background {
		if task.Type != "local_bash" || signalled == "" {
			awaited = append(awaited, cmp.Or(task.Description, "a task"))
		}
	}
	if len(awaited) == 0 {
		return
	}
	if l.reply.result == goodResult && signalled == "" {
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

func decodeCodex(l *listener, line []byte) {
	var e struct {
		Type, Message string
		Item          struct{ Type, Text, Command string }
		Error         struct{ Message string }
		Usage         usage
	}
	json.Unmarshal(line, &e)
	isTool := !slices.Contains([]string{"agent_message", "reasoning", "error"}, e.Item.Type)
	switch {
	case e.Type == "item.completed" && e.Item.Type == "agent_message":
		l.speak(e.Item.Text)
	case e.Type == "item.started" && isTool:
		l.tool(e.Item.Type, toolInput{Command: e.Item.Command})
	case e.Type == "item.completed" && e.Item.Type == "file_change":
		// An edit may come with no start.
		l.retract()
	case e.Type == "error":
		l.trouble(0, e.Message)
		l.doing(e.Message)
	case e.Type == "turn.failed":
		l.fail(0, e.Error.Message)
	case e.Type == "turn.completed":
		l.reply.tokens = e.Usage.tokens()
		l.trouble(0, "")
		l.finish()
	}
}

func decodeOpencode(l *listener, line []byte) {
	var e struct {
		Type string
		Part struct {
			Text, Tool, Reason string
			Synthetic          bool
			Cost               float64
			State              struct {
				Input toolInput
				Error string
			}
			Tokens struct {
				Input, Output, Reasoning int
				Cache                    struct{ Read, Write int }
			}
		}
		Error struct {
			Name string
			Data struct {
				Message    string
				StatusCode int
			}
		}
	}
	json.Unmarshal(line, &e)
	part := e.Part
	failure := cmp.Or(e.Error.Data.Message, e.Error.Name)
	switch {
	case e.Type == "step_start":
		l.watch.set(agentWorking)
	case e.Type == "text" && part.Synthetic:
		// opencode tells itself to go on, so its last message was the summary of a compaction.
		l.retract()
	case e.Type == "text":
		l.speak(part.Text)
	case e.Type == "tool_use":
		l.tool(part.Tool, part.State.Input)
		l.reply.oddity = part.State.Error
		if part.Tool == "task" {
			l.request.warn(l.preset.name + " does not report what its subagents spend, so the totals are too low")
		}
	case e.Type == "error" && e.Error.Name == "ContextOverflowError":
		l.trouble(0, failure) // opencode compacts, and goes on.
	case e.Type == "error" && e.Error.Name == "ProviderAuthError":
		l.fail(401, failure)
	case e.Type == "error":
		l.fail(e.Error.Data.StatusCode, failure)
	case e.Type == "step_finish":
		l.reply.cost = plus(l.reply.cost, &part.Cost)
		l.reply.tokens.Input += part.Tokens.Input + part.Tokens.Cache.Write
		l.reply.tokens.Output += part.Tokens.Output + part.Tokens.Reasoning
		l.reply.tokens.Cached += part.Tokens.Cache.Read
		switch {
		case part.Reason == "tool-calls":
			l.reply.message = "" // The step's text can come after its tool calls.
		case part.Reason != "stop":
			l.reply.oddity = part.Reason
		case !blank(l.reply.message): // Some providers also say stop of a step that called a tool.
			l.finish()
		}
	}
}

func decodeGemini(l *listener, line []byte) {
	var e struct {
		Type, Role, Content, Status, Message string
		Tool                                 string `json:"tool_name"`
		Parameters                           toolInput
		Error                                struct{ Message string }
		Stats                                usage
	}
	json.Unmarshal(line, &e)
	midLine := l.reply.message != "" && !strings.HasSuffix(l.reply.message, "\n")
	if midLine && (e.Type == "tool_use" || e.Type == "result") {
		l.say("\n")
	}
	switch {
	case e.Type == "message" && e.Role == "assistant":
		// A message comes in pieces.
		l.reopen()
		l.reply.message = lastBytes(l.reply.message, maxMessage) + e.Content
		l.say(e.Content)
	case e.Type == "tool_use":
		l.tool(e.Tool, e.Parameters)
	case e.Type == "error":
		l.reply.oddity = e.Message
	case e.Type == "result":
		l.reply.tokens = cmp.Or(e.Stats.tokens(), l.reply.tokens)
		if e.Status == "success" {
			l.finish()
		} else {
			l.fail(0, e.Error.Message)
		}
	}
}

func decodeCopilot(l *listener, line []byte) {
	var e struct {
		Type, AgentID string
		ExitCode      int
		Data          struct {
			Content, Message, ToolName, ParentToolCallID string
			StatusCode                                   int
			Arguments                                    toolInput
			ToolRequests                                 []struct{}
		}
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type != "session.error" && e.Type != "result" && (e.AgentID != "" || e.Data.ParentToolCallID != ""):
		// A subagent's words are no final message, and its work undoes none.
	case e.Type == "assistant.message":
		l.speak(e.Data.Content)
		if len(e.Data.ToolRequests) > 0 {
			l.retract()
		}
	case e.Type == "tool.execution_start":
		l.tool(e.Data.ToolName, e.Data.Arguments)
	case e.Type == "session.error":
		l.trouble(e.Data.StatusCode, e.Data.Message)
	case e.Type == "result" && e.ExitCode != 0:
		l.fail(l.reply.status, l.reply.failure)
	case e.Type == "result":
		l.finish()
	}
}

type piUsage struct {
	Input, Output, CacheRead, CacheWrite int
	Cost                                 struct{ Total *float64 }
}

func (u piUsage) addTo(r *reply) {
	r.cost = plus(r.cost, u.Cost.Total)
	r.tokens = r.tokens.plus(tokens{Input: u.Input + u.CacheWrite, Output: u.Output, Cached: u.CacheRead})
}

func decodePi(l *listener, line []byte) {
	var e struct {
		Type, ToolName string
		Args           toolInput
		Result         struct{ Usage piUsage }
		Message        struct {
			Role, StopReason, ErrorMessage string
			Content                        []struct{ Text string }
			Usage                          piUsage
		}
	}
	json.Unmarshal(line, &e)
	switch m := e.Message; {
	case e.Type == "tool_execution_start":
		l.tool(e.ToolName, e.Args)
	case e.Type == "compaction_end":
		e.Result.Usage.addTo(&l.reply)
	case e.Type == "agent_settled":
		l.watch.set(agentOver)
	case e.Type == "message_end" && m.Role == "assistant":
		m.Usage.addTo(&l.reply)
		var text string
		for _, block := range m.Content {
			text = joinNonEmpty("\n", text, block.Text) // Thoughts and tool calls have none.
		}
		l.speak(text)
		switch m.StopReason {
		case "stop":
			// pi may yet compact or take a queued message, so its turn is not over until agent_settled.
			l.finish()
			l.watch.set(agentWorking)
		case "toolUse":
			l.retract()
		case "error":
			l.trouble(0, m.ErrorMessage)
		default:
			l.reply.oddity = m.StopReason
		}
	}
}
