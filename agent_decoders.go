package main

// The decoders for the agents whose streams are not claude's.

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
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

// maxOverflows is where opencode is taken to be compacting without end.
const maxOverflows = 3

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
	if e.Type == "step_finish" {
		l.reply.cost = plus(l.reply.cost, &part.Cost)
		l.reply.tokens.Input += part.Tokens.Input + part.Tokens.Cache.Write
		l.reply.tokens.Output += part.Tokens.Output + part.Tokens.Reasoning
		l.reply.tokens.Cached += part.Tokens.Cache.Read
	}
	if l.reply.overflows >= maxOverflows {
		return
	}

	failure := cmp.Or(e.Error.Data.Message, e.Error.Name)
	switch {
	case e.Type == "step_start":
		l.watch.set(agentWorking)
	case e.Type == "text" && part.Synthetic:
		// opencode tells itself to go on, so its last message was the summary of a compaction.
		l.retract()
		l.doing("waiting for the model after a compaction")
	case e.Type == "text":
		l.speak(part.Text)
	case e.Type == "tool_use":
		l.tool(part.Tool, part.State.Input)
		l.reply.overflows = 0
		l.reply.oddity = part.State.Error
		l.reply.subagents = l.reply.subagents || part.Tool == "task"
	case e.Type == "error" && e.Error.Name == "ContextOverflowError":
		l.reply.overflows++
		if l.reply.overflows == maxOverflows {
			l.fail(0, failure)
			return
		}
		l.trouble(0, failure)
		l.doing("waiting for a compaction")
	case e.Type == "error" && e.Error.Name == "ProviderAuthError":
		l.fail(401, failure)
	case e.Type == "error":
		l.fail(e.Error.Data.StatusCode, failure)
	case e.Type == "step_finish":
		finishOpencodeStep(l, part.Reason)
	}
}

func finishOpencodeStep(l *listener, reason string) {
	switch reason {
	case "stop":
		// Some providers also give this reason for a step that called a tool.
		if !blank(l.reply.message) {
			l.finish()
		}
	case "tool-calls":
		// The step's text can come after its tool calls.
		l.reply.message = ""
	default:
		l.reply.oddity = reason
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
	fromSubagent := e.AgentID != "" || e.Data.ParentToolCallID != ""
	switch {
	case e.Type == "assistant.message" && !fromSubagent:
		l.speak(e.Data.Content)
		if len(e.Data.ToolRequests) > 0 {
			l.retract()
		}
	case e.Type == "tool.execution_start" && fromSubagent:
		l.doing(e.Data.ToolName + " " + e.Data.Arguments.String())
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

type piMessage struct {
	Role, StopReason, ErrorMessage string
	Content                        []struct{ Type, Text string }
	Usage                          piUsage
}

func decodePi(l *listener, line []byte) {
	var e struct {
		Type, ToolName string
		Args           toolInput
		Message        piMessage
		Result         struct{ Usage piUsage }
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "message_end" && e.Message.Role == "assistant":
		e.Message.hear(l)
	case e.Type == "tool_execution_start":
		l.tool(e.ToolName, e.Args)
	case e.Type == "auto_retry_start":
		l.doing("waiting to try the model again")
	case e.Type == "compaction_start":
		l.doing("waiting for a compaction")
	case e.Type == "compaction_end":
		e.Result.Usage.addTo(&l.reply)
	case e.Type == "agent_settled":
		l.watch.set(agentOver)
	}
}

func (m piMessage) hear(l *listener) {
	m.Usage.addTo(&l.reply)
	var texts []string
	for _, block := range m.Content {
		if block.Type == "text" {
			texts = append(texts, block.Text)
		}
	}
	l.speak(strings.Join(texts, "\n"))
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
