package main

// The agent's words go to stdout and ralph's to stderr, and both to the readable log.

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

// A printer speaks for a command, or for one backlog item.
type printer struct {
	json    bool
	quiet   bool
	verbose bool
	mark    string // names the backlog item on each line
	log     *logFile
	warned  sync.Map

	hidesWords bool // The command has other data for stdout.

	mu      sync.Mutex
	pending []byte // words that wait for their newline, so as to be marked
	midLine bool
}

func newPrinter(opts reportOptions) *printer {
	return &printer{json: opts.json, quiet: opts.quiet, verbose: opts.verbose}
}

type colour string

const (
	normal colour = "0"
	bold   colour = "1"
	dim    colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// width is the room that a line of ralph's has, beside the mark.
func (p *printer) width() int { return widthOf(os.Stderr) - len(p.mark) }

// words shows what the agent said.
func (p *printer) words(text []byte) {
	if len(text) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log.Write(text)
	p.midLine = text[len(text)-1] != '\n'
	if p.json || p.quiet || p.hidesWords {
		return
	}
	if p.mark == "" {
		console.stream(text)
		return
	}
	const longestLine = 64 << 10
	for line := range bytes.Lines(text) {
		p.pending = append(p.pending, line...)
		if line[len(line)-1] == '\n' || len(p.pending) > longestLine {
			console.stream(fmt.Appendf(nil, "%s%s\n", p.mark, bytes.TrimSuffix(p.pending, []byte("\n"))))
			p.pending = p.pending[:0]
		}
	}
}

func (p *printer) endLine() {
	if p.midLine {
		p.words([]byte("\n"))
	}
}

// print logs ralph's own words, and shows them if asked.
func (p *printer) print(shown bool, c colour, text string) {
	text = strings.TrimRight(hide(printable(text)), "\n")
	if p.log != nil {
		fmt.Fprintf(p.log, "%s %s\n", time.Now().Format(time.DateTime), text)
	}
	if !shown {
		return
	}
	text = p.mark + strings.ReplaceAll(text, "\n", "\n"+p.mark)
	if console.colour {
		first, _, _ := strings.Cut(text, "\n")
		text = "\x1b[" + string(c) + "m" + first + "\x1b[0m" + text[len(first):]
	}
	console.write(os.Stderr, []byte(text+"\n"))
}

func (p *printer) say(format string, args ...any) {
	p.print(!p.quiet, bold, "ralph: "+fmt.Sprintf(format, args...))
}

func (p *printer) warn(format string, args ...any) {
	p.print(!p.quiet, yellow, "ralph: warning: "+fmt.Sprintf(format, args...))
}

// warnOnce is for what would otherwise be said in every iteration.
func (p *printer) warnOnce(text string) {
	if _, before := p.warned.LoadOrStore(text, true); !before {
		p.warn("%s", text)
	}
}

func (p *printer) fail(err error) { p.print(true, red, "ralph: "+err.Error()) }

// detail is for -v.
func (p *printer) detail(text string) { p.print(p.verbose, dim, "  > "+text) }

// quoted sets off what another program said.
func (p *printer) quoted(shown bool, text string) {
	p.print(shown || p.verbose, dim, "  | "+strings.ReplaceAll(text, "\n", "\n  | "))
}
