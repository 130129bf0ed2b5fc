package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// watchSignals stops the run at the first signal, and hurries at the second.
func watchSignals(stop context.CancelCauseFunc) {
	signals := make(chan os.Signal, 4)
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGTSTP} {
		if sig != syscall.SIGHUP || !signal.Ignored(sig) { // nohup
			signal.Notify(signals, sig)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed pipe becomes a write error
	count := 0
	go func() {
		for sig := range signals {
			if sig == syscall.SIGTSTP {
				suspend(func() { console.write(os.Stderr, nil) })
				continue
			}
			stop(halt{interrupted, 128 + int(sig.(syscall.Signal)), fmt.Sprintf("by signal %d", sig)})
			if count++; count == 2 {
				close(hurry)
				// If even our output is stuck, leave the cleaning to the keepers.
				time.AfterFunc(3*time.Second, func() { os.Exit(130) })
			}
		}
	}()
}
