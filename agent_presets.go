package main

// The agents that ralph knows by name.

import (
	"os/exec"
	"path/filepath"
	"strings"
)

// A preset is what ralph knows of one agent.
type preset struct {
	name     string
	args     []string
	lastArgs []string // These must follow the user's own flags.
	permit   string   // This flag lets it work unattended.
	model    string   // This flag picks a model.

	decode   func(*listener, []byte)
	spool    bool        // It may exit before a pipe has drained.
	statuses map[int]int // These exit statuses stand for HTTP statuses.

	reportsCost   bool
	reportsTokens bool
	inputHasCache bool // Its count of input tokens includes the cached ones.

	// A sandbox needs its package, its login's variables and files, and its model's hosts.
	npm   string
	env   []string
	files []string
	hosts []string

	home []string // It writes these in the home folder, besides the XDG ones. The fence makes them first.
}

var presets = []preset{
	{
		name:          "claude",
		args:          []string{"-p", "--output-format", "stream-json", "--verbose"},
		permit:        "--dangerously-skip-permissions",
		model:         "--model",
		decode:        decodeClaude,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "@anthropic-ai/claude-code",
		home:          []string{".claude", ".claude.json"},
		env: []string{
			"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL",
			"ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN",
		},
		files: []string{".claude/.credentials.json"},
		hosts: []string{"api.anthropic.com", "claude.ai", "platform.claude.com"},
	},
	{
		name:          "codex",
		args:          []string{"exec", "--json"},
		lastArgs:      []string{"-"},
		permit:        "--dangerously-bypass-approvals-and-sandbox",
		model:         "-m",
		decode:        decodeCodex,
		reportsTokens: true,
		inputHasCache: true,
		npm:           "@openai/codex",
		home:          []string{".codex"},
		env:           []string{"CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"},
		files:         []string{".codex/auth.json", ".codex/config.toml"},
		hosts:         []string{"api.openai.com", "chatgpt.com", "auth.openai.com"},
	},
	{
		name:          "amp",
		args:          []string{"-x", "--stream-json"},
		permit:        "--dangerously-allow-all",
		decode:        decodeClaude,
		reportsTokens: true,
		npm:           "@ampcode/cli",
		home:          []string{".amp"},
		env:           []string{"AMP_API_KEY", "AMP_URL"},
		files:         []string{".local/share/amp/secrets.json"},
		hosts:         []string{"ampcode.com", "*.ampcode.com"},
	},
	{
		name:   "cursor",
		args:   []string{"-p", "--trust", "--output-format", "stream-json"},
		permit: "--force",
		model:  "--model",
		decode: decodeCursor,
		home:   []string{".cursor"},
		env:    []string{"CURSOR_API_KEY"},
		hosts:  []string{"*.cursor.sh", "*.cursor.com"},
	},
	{
		name:          "opencode",
		args:          []string{"run", "--format", "json"},
		permit:        "--auto",
		model:         "-m",
		decode:        decodeOpencode,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "opencode-ai",
		env:           []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENCODE_API_KEY", "OPENCODE_CONFIG_CONTENT"},
		files:         []string{".local/share/opencode/auth.json"},
		hosts: []string{
			"opencode.ai", "*.opencode.ai", "api.anthropic.com", "api.openai.com", "chatgpt.com", "auth.openai.com",
		},
	},
	{
		name:   "gemini",
		args:   []string{"--output-format", "stream-json", "--skip-trust"},
		permit: "--yolo",
		model:  "-m",
		decode: decodeGemini,
		spool:  true,
		// It exits with the HTTP status modulo 256, or with 41 if it has no login.
		statuses:      map[int]int{41: 401, 145: 401, 173: 429, 244: 500, 246: 502, 247: 503, 248: 504},
		reportsTokens: true,
		inputHasCache: true,
		npm:           "@google/gemini-cli",
		home:          []string{".gemini"},
		env:           []string{"GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"},
		files:         []string{".gemini/.env", ".gemini/oauth_creds.json", ".gemini/settings.json"},
		hosts: []string{
			"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com",
		},
	},
	{
		name:   "copilot",
		args:   []string{"--output-format", "json"},
		permit: "--allow-all",
		model:  "--model",
		decode: decodeCopilot,
		npm:    "@github/copilot",
		home:   []string{".copilot"},
		env:    []string{"COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"},
		hosts:  []string{"api.github.com", "*.githubcopilot.com"},
	},
	{
		name:          "qwen",
		args:          []string{"--output-format", "stream-json"},
		permit:        "--yolo",
		model:         "-m",
		decode:        decodeClaude,
		reportsTokens: true,
		inputHasCache: true,
		npm:           "@qwen-code/qwen-code",
		home:          []string{".qwen"},
		env: []string{
			"DASHSCOPE_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL",
			"ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL",
		},
		files: []string{".qwen/.env", ".qwen/oauth_creds.json", ".qwen/settings.json"},
		hosts: []string{
			"*.qwen.ai", "dashscope.aliyuncs.com", "*.dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com",
			"dashscope-us.aliyuncs.com", "api.anthropic.com", "api.openai.com",
		},
	},
	{
		name:          "kilo",
		args:          []string{"run", "--format", "json"},
		permit:        "--auto",
		model:         "-m",
		decode:        decodeOpencode,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "@kilocode/cli",
		env:           []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "KILO_API_KEY", "KILO_CONFIG_CONTENT"},
		files:         []string{".local/share/kilo/auth.json"},
		hosts: []string{
			"kilo.ai", "*.kilo.ai", "api.anthropic.com", "api.openai.com", "chatgpt.com", "auth.openai.com",
		},
	},
	{
		name:          "pi",
		args:          []string{"-p", "--mode", "json"},
		model:         "--model",
		decode:        decodePi,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "@earendil-works/pi-coding-agent",
		home:          []string{".pi"},
		env:           []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY"},
		files:         []string{".pi/agent/auth.json", ".pi/agent/models.json", ".pi/agent/settings.json"},
		hosts:         []string{"api.anthropic.com", "api.openai.com", "chatgpt.com", "auth.openai.com"},
	},
}

// movedFolders are the variables by which users move a login out of its usual folder.
var movedFolders = map[string]string{
	"CLAUDE_CONFIG_DIR":   ".claude/",
	"CODEX_HOME":          ".codex/",
	"XDG_DATA_HOME":       ".local/share/",
	"PI_CODING_AGENT_DIR": ".pi/agent/",
}

// presetNames lists the agents that ralph knows, in the order in which it looks for them.
func presetNames() []string {
	var names []string
	for _, p := range presets {
		names = append(names, p.name)
	}
	return names
}

// presetFor knows an agent by its name or its path.
func presetFor(word string) (preset, bool) {
	if strings.ContainsAny(word, " \t\n;|&$") && !exists(word) {
		return preset{}, false
	}
	name := filepath.Base(word)
	if name == "cursor-agent" {
		name = "cursor"
	}
	for _, p := range presets {
		if p.name == name {
			return p, true
		}
	}
	return preset{}, false
}

// program is the preset's command. Cursor's has two names.
func (p preset) program() string {
	if p.name != "cursor" {
		return p.name
	}
	if installed("agent") && !installed("cursor-agent") {
		return "agent"
	}
	return "cursor-agent"
}

// firstInstalled names the first preset whose program is on PATH, if there is one.
func firstInstalled() string {
	for _, p := range presets {
		path, err := exec.LookPath(p.program())
		if err != nil {
			continue
		}
		// Many programs are called agent, so that name counts only if it is a link to Cursor's.
		target, _ := filepath.EvalSymlinks(path)
		if p.program() != "agent" || strings.Contains(target, "cursor") {
			return p.name
		}
	}
	return ""
}
