package main

// Writers that take a command's output in bounded memory, however much there is.

import (
	"bytes"
	"slices"
)

// A tail keeps the end of what is written to it.
type tail struct {
	max int
	buf []byte
}

func (t *tail) Write(p []byte) (int, error) {
	if len(t.buf) > 2*t.max {
		t.buf = append(t.buf[:0], t.buf[len(t.buf)-t.max:]...)
	} else if len(t.buf) > t.max/4 {
		// Growing by steps would leave garbage at each, so it grows once.
		t.buf = slices.Grow(t.buf, 2*t.max+len(p)-len(t.buf))
	}
	t.buf = append(t.buf, p...)
	return len(p), nil
}

func (t *tail) String() string { return string(t.buf[max(0, len(t.buf)-t.max):]) }

// A lineWriter hands on whole lines, without the newline. One longer than twice
// max loses its middle, at the offset cut; otherwise cut is 0.
type lineWriter struct {
	max  int
	each func(line []byte, cut int)
	buf  []byte
	cut  int
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		part, after, whole := bytes.Cut(rest, []byte{'\n'})
		rest = after
		if whole && len(w.buf) == 0 {
			w.each(part, 0)
			continue
		}
		if len(w.buf) > 2*w.max {
			end := w.buf[len(w.buf)-w.max/4:]
			w.buf = append(w.buf[:w.max], end...)
			w.cut = w.max
		}
		w.buf = append(w.buf, part...)
		if whole {
			w.flush()
		}
	}
	return len(p), nil
}

// flush hands on a last line that has no newline.
func (w *lineWriter) flush() {
	if len(w.buf) > 0 {
		w.each(w.buf, w.cut)
	}
	w.buf = w.buf[:0]
	w.cut = 0
}

// A sink is a writer that cannot fail.
type sink func([]byte)

func (s sink) Write(p []byte) (int, error) {
	s(p)
	return len(p), nil
}
