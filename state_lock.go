package main

// Who is at work in a folder.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"
	"time"
)

// A slot is a range of bytes in a directory's lock. The directory is locked, not
// a file, since an agent may delete any file. The locked byte is the holder's pid.
type slot int64

const (
	slotSize = 1 << 32

	loopSlot slot = 0            // the one loop in a work tree
	runSlot  slot = slotSize     // any number of runs, which ralph cancel can reach
	gitSlot  slot = 2 * slotSize // git commands that must not overlap
)

var errHeld = errors.New("another ralph is running")

// otherHolder is the pid of a process that holds the slot other than through f, or 0.
func (s slot) otherHolder(f *os.File) int {
	probe := syscall.Flock_t{Type: syscall.F_WRLCK, Start: int64(s), Len: slotSize}
	if syscall.FcntlFlock(f.Fd(), ofdGetLock, &probe) != nil || probe.Type == syscall.F_UNLCK {
		return 0
	}
	return int(probe.Start - int64(s))
}

// join marks dir as in use until the file is closed or this process dies.
func (s slot) join(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err == nil {
		lock := syscall.Flock_t{Type: syscall.F_RDLCK, Start: int64(s) + int64(os.Getpid()), Len: 1}
		err = syscall.FcntlFlock(f.Fd(), ofdSetLock, &lock)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	return f, nil
}

// take is join for one holder only. Two that start together both step back,
// and try again after a pause of their own.
func (s slot) take(dir string) (*os.File, error) {
	for tries := 0; ; tries++ {
		f, err := s.join(dir)
		if err != nil {
			return nil, err
		}
		pid := s.otherHolder(f)
		if pid == 0 {
			return f, nil
		}
		f.Close()
		if tries == 5 {
			return nil, fmt.Errorf("%w in %s (pid %d)\nhint: ralph status shows it, and ralph cancel stops it",
				errHeld, dir, pid)
		}
		time.Sleep(rand.N(10 * time.Millisecond))
	}
}

// during waits its turn for the slot, and holds it while do runs.
func (s slot) during(ctx context.Context, dir string, do func() error) error {
	f, err := s.take(dir)
	for errors.Is(err, errHeld) && ctx.Err() == nil {
		f, err = s.take(dir)
	}
	if err != nil {
		return err
	}
	defer f.Close()
	return do()
}

// holder is the pid of a ralph at work in top, or 0.
func holder(top string) int {
	f, err := os.Open(top)
	if err != nil {
		return 0
	}
	defer f.Close()
	return cmp.Or(loopSlot.otherHolder(f), runSlot.otherHolder(f))
}
