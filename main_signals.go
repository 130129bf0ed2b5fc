package main

// What ralph does on a signal.

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

var stopSignals = map[syscall.Signal]string{
	syscall.SIGHUP:  "a hang-up (SIGHUP)",
	syscall.SIGINT:  "Ctrl-C (SIGINT)",
	syscall.SIGQUIT: "SIGQUIT",
	syscall.SIGTERM: "SIGTERM",
}

// watchSignals stops the run at the first signal, and hurries at the second.
func watchSignals(stop context.CancelCauseFunc) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTSTP)
	for sig := range stopSignals {
		// Asking for SIGHUP would undo nohup.
		if sig != syscall.SIGHUP || !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	// This turns a closed pipe into a write error, so that ralph can clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	go func() {
		received := 0
		for s := range signals {
			sig := s.(syscall.Signal)
			if sig == syscall.SIGTSTP {
				suspend(console.clear)
				continue
			}
			stop(interruptedBy(sig, "by "+stopSignals[sig]))
			received++
			if received == 2 {
				close(hurry)
				// If even that does not end the run, the keepers are left to clean up.
				time.AfterFunc(3*time.Second, func() { os.Exit(exitStopped) })
			}
		}
	}()
}
