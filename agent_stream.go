package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"strings"
	"time"
)

// A reply is what one run of an agent has said so far.
type reply struct {
	message string // the final message
	failure string // the error that it reported
	status  int    // that error's HTTP status
	errors  int    // how many it has reported in a row
	resets  time.Time
	cost    *float64
	tokens  tokens
}

type tokens struct {
	Input  int `json:"input"`
	Output int `json:"output"`
	Cached int `json:"cached"`
}

// plus adds costs, either of which may be unknown.
func plus(a, b *float64) *float64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := math.Round((*a+*b)*1e9) / 1e9
	return &sum
}

func (h *listener) Write(p []byte) (int, error) {
	if h.agent.decode != nil {
		return h.lines.Write(p)
	}
	h.show(p)
	return h.plain.Write(p)
}

// A listener turns an agent's stdout into words on ours, and a reply.
type listener struct {
	reply
	agent *agent
	ended moment // when it gave its result
	show  func([]byte)
	doing func(string)
	lines lineWriter // a preset's output
	plain tail       // a plain command's
}

func newListener(a *agent, show func([]byte), doing func(string)) *listener {
	h := &listener{agent: a, show: show, doing: doing, plain: tail{max: maxMessage}}
	h.lines = lineWriter{max: 1 << 20, each: h.line}
	return h
}

// rewind forgets what was heard. What follows was shown already.
func (h *listener) rewind() {
	h.reply, h.show, h.lines.buf, h.lines.cut, h.plain.buf = reply{}, func([]byte) {}, nil, 0, nil
	h.ended.clear()
}

func (h *listener) finish() {
	h.lines.flush()
	if h.agent.decode == nil {
		h.message = h.plain.String()
	}
}

// line takes one line of a preset's output.
func (h *listener) line(line []byte, cut int) {
	switch a := h.agent; {
	case a.skip != "" && re(a.skip).Match(line[:min(len(line), 100)]), len(bytes.TrimSpace(line)) == 0:
	case !bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")):
		h.say(clip(string(line), 2000) + "\n")
	case cut > 0:
		// An event this long is one huge string, and stays valid without its
		// middle as long as no escape is left in two.
		head := line[:cut]
		if i := bytes.IndexByte(head[cut-6:], '\\'); i >= 0 {
			head = bytes.TrimRight(head[:cut-6+i], `\`)
		}
		a.decode(h, append(head, bytes.TrimLeft(line[cut:], `\"`)...))
	default:
		a.decode(h, line)
	}
}

func (h *listener) say(text string) { h.show([]byte(printable(text))) }

// speak shows a message, which is the final one until another comes.
func (h *listener) speak(text string) {
	if !blank(text) {
		h.message = text
		h.say(strings.TrimRight(text, "\n") + "\n")
	}
}

// toolInput holds the arguments by which tool calls are best told apart.
type toolInput struct {
	Command, Cmd, Path, FilePath, Pattern string
	File                                  string `json:"file_path"`
}

func (h *listener) tool(name string, in toolInput) {
	h.doing(clip(oneLine(name+" "+cmp.Or(in.Command, in.Cmd, in.File, in.FilePath, in.Pattern, in.Path)), 200))
}

func (h *listener) end() {
	if !h.ended.isSet() {
		h.ended.mark()
	}
}

func (h *listener) fail(status int, texts ...string) {
	h.status, h.failure = status, cmp.Or(cmp.Or(texts...), "it reported an error")
	h.end()
}

// usage is how claude, codex and gemini count tokens. Each has its own name for the cached ones.
type usage struct {
	Input   int `json:"input_tokens"`
	Output  int `json:"output_tokens"`
	Written int `json:"cache_creation_input_tokens"`
	Claude  int `json:"cache_read_input_tokens"`
	Codex   int `json:"cached_input_tokens"`
	Gemini  int `json:"cached"`
}

func (u usage) tokens() tokens {
	return tokens{u.Input + u.Written, u.Output, u.Claude + u.Codex + u.Gemini}
}

func decodeClaude(h *listener, line []byte) {
	var e struct {
		Type, Subtype, Result, Error string
		Errors                       []string
		Attempt                      int
		IsError                      bool     `json:"is_error"`
		Status                       int      `json:"api_error_status"`
		RetryStatus                  int      `json:"error_status"`
		Cost                         *float64 `json:"total_cost_usd"`
		Message                      struct {
			Content []struct {
				Type, Text, Name string
				Input            toolInput
			}
		}
		Limit struct {
			Status   string
			ResetsAt int64
		} `json:"rate_limit_info"`
		Usage usage
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "rate_limit_event" && e.Limit.Status == "rejected":
		h.resets = time.Unix(e.Limit.ResetsAt, 0)
	case e.Subtype == "api_retry" && e.RetryStatus == 401 && e.Attempt > 1: // it would go on for minutes
		h.fail(401, "the service answered 401")
	case e.Type == "assistant" && e.Error != "":
		h.status = map[string]int{"authentication_failed": 401, "rate_limit": 429, "overloaded": 529}[e.Error]
	case e.Type == "assistant":
		h.ended.clear()
		for _, block := range e.Message.Content {
			h.speak(block.Text)
			if block.Type == "tool_use" {
				h.tool(block.Name, block.Input)
			}
		}
	case e.Type == "result":
		h.cost, h.tokens = e.Cost, e.Usage.tokens()
		if e.IsError || strings.HasPrefix(e.Subtype, "error") {
			h.fail(cmp.Or(e.Status, h.status), e.Result, e.Error, strings.Join(e.Errors, "; "), e.Subtype)
			return
		}
		if strings.TrimSpace(e.Result) != strings.TrimSpace(h.message) {
			h.speak(e.Result)
		}
		h.message, h.failure, h.status, h.resets = e.Result, "", 0, time.Time{}
		h.end()
	}
}

// decodeCursor differs from claude's in that a result joins every message.
func decodeCursor(h *listener, line []byte) {
	var e struct {
		Type, Subtype string
		IsError       bool                                `json:"is_error"`
		Call          map[string]struct{ Args toolInput } `json:"tool_call"`
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "tool_call" && e.Subtype == "started":
		for name, call := range e.Call {
			h.tool(strings.TrimSuffix(name, "ToolCall"), call.Args)
		}
	case e.Type == "result" && !e.IsError && h.message != "":
		h.end()
	default:
		decodeClaude(h, line)
	}
}

func decodeCodex(h *listener, line []byte) {
	var e struct {
		Type, Message string
		Item          struct{ Type, Text, Command string }
		Error         struct{ Message string }
		Usage         usage
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "item.completed" && e.Item.Type == "agent_message":
		h.speak(e.Item.Text)
	case e.Type == "item.started":
		h.tool(e.Item.Type, toolInput{Command: e.Item.Command})
	case e.Type == "error":
		h.tool(e.Message, toolInput{})
	case e.Type == "turn.failed":
		h.fail(0, e.Error.Message)
	case e.Type == "turn.completed":
		h.tokens = e.Usage.tokens()
		h.end()
	}
}

func decodeOpencode(h *listener, line []byte) {
	var e struct {
		Type string
		Part struct {
			Text, Tool, Reason string
			Synthetic          bool
			Cost               float64
			State              struct{ Input toolInput }
			Tokens             struct {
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
	switch p := e.Part; {
	case e.Type == "step_start" && h.errors < 3: // past that it is compacting without end
		h.ended.clear()
	case e.Type == "text" && !p.Synthetic:
		h.speak(p.Text)
	case e.Type == "tool_use":
		h.failure, h.status, h.errors = "", 0, 0
		h.tool(p.Tool, p.State.Input)
	case e.Type == "error":
		h.errors++
		h.fail(e.Error.Data.StatusCode, e.Error.Data.Message, e.Error.Name)
	case e.Type == "step_finish":
		h.cost = plus(h.cost, &p.Cost)
		h.tokens.Input += p.Tokens.Input + p.Tokens.Cache.Write
		h.tokens.Output += p.Tokens.Output + p.Tokens.Reasoning
		h.tokens.Cached += p.Tokens.Cache.Read
		if p.Reason == "stop" {
			h.end()
		}
	}
}

func decodeGemini(h *listener, line []byte) {
	var e struct {
		Type, Role, Content, Status string
		Tool                        string `json:"tool_name"`
		Parameters                  toolInput
		Error                       struct{ Message string }
		Stats                       usage
	}
	json.Unmarshal(line, &e)
	if e.Type == "message" && e.Role == "assistant" { // in pieces
		h.message = lastBytes(h.message, maxMessage) + e.Content
		h.say(e.Content)
		return
	}
	if (e.Type == "tool_use" || e.Type == "result") && h.message != "" && !strings.HasSuffix(h.message, "\n") {
		h.say("\n")
	}
	switch e.Type {
	case "tool_use":
		h.message = ""
		h.tool(e.Tool, e.Parameters)
	case "result":
		h.tokens = e.Stats.tokens()
		if e.Status != "success" {
			h.fail(0, e.Error.Message)
		}
		h.end()
	}
}

func decodeCopilot(h *listener, line []byte) {
	var e struct {
		Type     string
		ExitCode int
		Data     struct {
			Content, Message, ToolName string
			StatusCode                 int
			Arguments                  toolInput
		}
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "assistant.message":
		h.failure, h.status = "", 0
		h.speak(e.Data.Content)
	case e.Type == "tool.execution_start":
		h.tool(e.Data.ToolName, e.Data.Arguments)
	case e.Type == "session.error":
		h.failure, h.status = e.Data.Message, e.Data.StatusCode
	case e.Type == "result" && e.ExitCode != 0:
		h.fail(h.status, h.failure)
	case e.Type == "result":
		h.end()
	}
}
