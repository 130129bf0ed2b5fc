package main

// Logs that stay within a bound.

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	maxLog    = 8 << 20 // the size that no log passes
	keptLog   = 1 << 20 // what is left of a text log that has reached maxLog
	olderLogs = 7       // full files of events that are kept
	logDelay  = 50 * time.Millisecond
)

// A logFile is appended to, and stays within maxLog. Text, which comes by Write, is cut in place so that
// tail -f keeps working. It is written a moment late, because what is about to be cut need not reach the disk.
type logFile struct {
	path  string
	timer *time.Timer

	mu   sync.Mutex
	file *os.File
	size int64 // of the file
	due  int64 // bytes since the last flush
	held tail  // all of those bytes, unless the log is to be cut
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
	return l.reopen()
}

// reopen goes over to the file that is now at the log's path, with the size bytes of the old file.
func (l *logFile) reopen() error {
	f, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	io.Copy(f, io.NewSectionReader(l.file, 0, l.size))
	l.file.Close()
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
	if l.size+l.due > maxLog {
		data = l.lastLines(data)
		l.file.Truncate(0)
		l.size = 0
	}
	l.writeWhole(data)
	l.held.buf = l.held.buf[:0]
	l.due = 0
}

// writeWhole leaves no half line on a full disk. The next save of the state reports that disk.
func (l *logFile) writeWhole(data []byte) {
	if _, err := l.file.Write(data); err != nil {
		l.file.Truncate(l.size)
		return
	}
	l.size += int64(len(data))
}

// addEvent writes a line at once. A full file of events is not cut, but moved aside, and the oldest such file goes.
func (l *logFile) addEvent(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size+int64(len(line)) > maxLog {
		for age := olderLogs; age > 0; age-- {
			os.Rename(rotated(l.path, age-1), rotated(l.path, age))
		}
		l.file.Close()
		l.size = 0
		l.reopen()
	}
	l.writeWhole(line)
}

// rotated is the path that a log has after so many rotations.
func rotated(path string, age int) string {
	if age == 0 {
		return path
	}
	return fmt.Sprint(path, ".", age)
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
