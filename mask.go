package main

// The masker, which keeps secrets out of all that ralph prints, logs, sends or puts in a prompt.

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	hiddenMark        = "[hidden]"
	secretNamePattern = `(?i)key|token|secret|pass|credential|_pwd|_pat$|_auth$|_headers$`
	shortestSecret    = 8 // A shorter value would match ordinary text.

	// urlSecretPattern matches a URL's password, or a user so long that it is a token. Its group is what comes before.
	urlSecretPattern = `://(?:([^:` + notInUserinfo + `]*:)[^` + notInUserinfo + `]+|[\w-]{20,})@`
	notInUserinfo    = `\s/?#"\\`
	longestUserinfo  = 4 << 10
)

// A secretSet is values to hide. It is read only, once made.
type secretSet struct {
	values [][]byte // the longest first, since one may hold another

	// Whatever its place in a text, a value covers one of the pieces that start at every stride'th byte.
	stride int
	pieces [1 << 16]bool // by hash, those that may be a value's
}

const pieceSize, longestStride = 4, 24

func pieceHash(p []byte) uint16 { return uint16(binary.LittleEndian.Uint32(p) * 2654435761 >> 16) }

var (
	secretsMu sync.Mutex
	secrets   *secretSet
)

// knownSecrets gives those of ralph's environment, with those among all the NAME=value pairs that it has been given.
func knownSecrets(pairs ...string) *secretSet {
	secretsMu.Lock()
	defer secretsMu.Unlock()
	if secrets == nil {
		secrets = new(secretSet).with(os.Environ())
	}
	if len(pairs) > 0 {
		secrets = secrets.with(pairs)
	}
	return secrets
}

// with adds the values that are named like secrets, as they are and as JSON writes them.
func (s *secretSet) with(pairs []string) *secretSet {
	more := &secretSet{values: slices.Clone(s.values), stride: longestStride}
	inJSON := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		value = strings.TrimSpace(value)
		if len(value) < shortestSecret || !re(secretNamePattern).MatchString(name) {
			continue
		}
		if filepath.IsAbs(value) && exists(value) {
			continue // SSH_ASKPASS and its like name a file.
		}
		more.values = append(more.values, []byte(value), []byte(inJSON(value)))
	}
	slices.SortFunc(more.values, func(a, b []byte) int { return cmp.Or(len(b)-len(a), bytes.Compare(a, b)) })
	more.values = slices.CompactFunc(more.values, bytes.Equal)

	for _, value := range more.values {
		more.stride = min(more.stride, len(value)-pieceSize+1)
	}
	for _, value := range more.values {
		for i := range more.stride {
			more.pieces[pieceHash(value[i:])] = true
		}
	}
	return more
}

// areIn reads p once, however many secrets there are.
func (s *secretSet) areIn(p []byte) bool {
	for i := 0; len(s.values) > 0 && i+pieceSize <= len(p); i += s.stride {
		if !s.pieces[pieceHash(p[i:])] {
			continue
		}
		for _, value := range s.values {
			if bytes.Contains(p[max(0, i-s.stride):min(len(p), i+len(value))], value) {
				return true
			}
		}
	}
	return false
}

// hide gives p without its secrets, and leaves p as it is.
func (s *secretSet) hide(p []byte) []byte {
	if s.areIn(p) {
		for _, value := range s.values {
			p = bytes.ReplaceAll(p, value, []byte(hiddenMark))
		}
	}
	if hasUserinfo(p) {
		p = re(urlSecretPattern).ReplaceAll(p, []byte("://${1}"+hiddenMark+"@"))
	}
	return p
}

// hasUserinfo spares the slow pattern most text, such as npm's, in which no @ comes before a URL's host.
func hasUserinfo(p []byte) bool {
	for {
		at := bytes.IndexByte(p, '@')
		if at < 0 {
			return false
		}
		if slash := bytes.LastIndexByte(p[:at], '/'); slash >= 2 && string(p[slash-2:slash]) == ":/" {
			return true
		}
		p = p[at+1:]
	}
}

// safeEnd gives how much of p can be judged with no knowledge of what follows it.
func (s *secretSet) safeEnd(p []byte) int {
	end := len(p)
	lastWord := p[max(0, len(p)-longestUserinfo):]
	lastWord = lastWord[bytes.LastIndexAny(lastWord, " \n\"")+1:]
	if i := bytes.LastIndex(lastWord, []byte("://")); i >= 0 {
		end -= len(lastWord) - i
	} else {
		end -= begunAtEnd(p, []byte("://"))
	}
	for _, value := range s.values {
		end = min(end, len(p)-begunAtEnd(p, value))
	}

	// What looks like the start of one secret can be the end of another, which must stay whole.
	for _, value := range s.values {
		from := max(0, end-len(value)+1)
		if i := bytes.Index(p[from:], value); i >= 0 && from+i < end {
			end = from + i + len(value)
		}
	}
	return end
}

// begunAtEnd gives the length of the longest unfinished value with which p ends.
func begunAtEnd(p, value []byte) int {
	for n := min(len(p), len(value)-1); n > 0; n-- {
		if p[len(p)-n] == value[0] && bytes.HasSuffix(p, value[:n]) {
			return n
		}
	}
	return 0
}

// hide masks a text that is whole.
func hide(text string) string { return string(knownSecrets().hide([]byte(text))) }

// A masker masks a stream. It holds back what may be the start of a secret until the next write, or flush.
type masker struct {
	to      io.Writer
	secrets *secretSet
	held    []byte
}

func newMasker(to io.Writer) *masker {
	if to == nil {
		to = io.Discard
	}
	return &masker{to: to, secrets: knownSecrets()}
}

func (m *masker) Write(p []byte) (int, error) {
	text := p
	if len(m.held) > 0 {
		m.held = append(m.held, p...)
		text = m.held
	}
	end := m.secrets.safeEnd(text)
	m.to.Write(m.secrets.hide(text[:end]))
	m.held = append(m.held[:0], text[end:]...)
	return len(p), nil
}

func (m *masker) flush() {
	if len(m.held) > 0 {
		m.to.Write(m.secrets.hide(m.held))
	}
	m.held = m.held[:0]
}
