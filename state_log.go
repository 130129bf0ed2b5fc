package main

// Logs that stay within a bound.

import (
	"bytes"
	"io"
	"os"
	"sync"
	"time"
)

const (
	maxLog   = 8 << 20 // A log that reaches this size
	keptLog  = 1 << 20 // is cut to this.
	logDelay = 50 * time.Millisecond
)

// A logFile is appended to, and cut in place so that tail -f keeps working.
// It writes a moment late, because what is about to be cut away need not reach the disk.
type logFile struct {
	path  string
	slims bool // It holds events, which are slimmed where other lines would be cut.
	timer *time.Timer

	mu   sync.Mutex
	file *os.File
	size int64 // of the file
	due  int64 // bytes since the last flush
	held tail  // all of those, unless the log is to be cut
}

func newLog(path string) *logFile {
	l := &logFile{path: path, held: tail{max: keptLog}}
	l.timer = time.AfterFunc(logDelay, l.flush)
	return l
}

// open opens the log, or brings it back whole if it has been deleted.
func (l *logFile) open() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil && exists(l.path) {
		return nil
	}
	f, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if l.file != nil {
		io.Copy(f, io.NewSectionReader(l.file, 0, l.size))
		l.file.Close()
	}
	l.file = f
	l.size, err = f.Seek(0, io.SeekEnd)
	return err
}

func (l *logFile) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.due == 0 {
		l.timer.Reset(logDelay)
	}
	l.held.Write(p)
	l.due += int64(len(p))
	if l.due >= 64<<10 && l.size+l.due <= maxLog {
		l.flushLocked()
	}
	return len(p), nil
}

func (l *logFile) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushLocked()
}

func (l *logFile) flushLocked() {
	if l.due == 0 {
		return
	}
	data := l.held.buf
	if l.size+l.due > maxLog && l.slims {
		l.slim()
	} else if l.size+l.due > maxLog {
		data = l.lastLines(data)
		l.file.Truncate(0)
		l.size = 0
	}
	if _, err := l.file.Write(data); err != nil {
		// A full disk must leave no half line. Saving the state reports it.
		l.file.Truncate(l.size)
	} else {
		l.size += int64(len(data))
	}
	l.held.buf = l.held.buf[:0]
	l.due = 0
}

// slim writes the log again, with less of its old events.
func (l *logFile) slim() {
	kept := slimmed(io.NewSectionReader(l.file, 0, l.size), l.size)
	l.file.Truncate(0)
	l.size = 0
	for _, line := range kept {
		if _, err := l.file.Write(line); err != nil {
			l.file.Truncate(l.size)
			return
		}
		l.size += int64(len(line))
	}
}

// lastLines gives the whole lines within the last keptLog bytes of the file and data.
func (l *logFile) lastLines(data []byte) []byte {
	data = data[max(0, len(data)-keptLog):]
	if older := make([]byte, min(l.size, int64(keptLog-len(data)))); len(older) > 0 {
		n, _ := l.file.ReadAt(older, l.size-int64(len(older)))
		data = append(older[:n], data...)
	}
	return data[bytes.IndexByte(data, '\n')+1:]
}

func (l *logFile) close() {
	l.timer.Stop()
	l.flush()
	l.file.Close()
}
