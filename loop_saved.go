package main

// The user's uncommitted work, which an agent's git reset or git clean would take.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// saveUsersWork copies the uncommitted files that are not known to be the agent's
// or the check's. afterKill means that the user's latest edits pass for the agent's.
func saveUsersWork(ctx context.Context, ws *workspace, afterKill bool) {
	if ws.item != "" || !ws.repo.isGit() {
		return
	}
	ws.lostWork = judgeCopies(ctx, ws.repo.abandonedWork())

	b := ws.baseline
	paths := b.Seen.uncommitted(b.Generated)
	b.UsersWork = keepIf(paths, func(path string) bool {
		_, wasUsers := slices.BinarySearch(b.UsersWork, path)
		return wasUsers || b.Spared[path] != ""
	})
	if !afterKill {
		paths = b.UsersWork
	}
	ws.copies = keepCopy(ctx, ws.repo, b.Seen, paths, ws.out)
}

// guardCheckout keeps a copy while a backlog is worked, since an agent with no sandbox can
// leave its worktree. The function that it returns says what has been lost.
func guardCheckout(ctx context.Context, checkout *repo, backlogDir string, out *printer) (report func()) {
	r := *checkout
	r.sums = map[string]fileSum{}
	r.guarded = true // An earlier run's sandbox could write in the backlog.
	losses := judgeCopies(ctx, r.abandonedWork())

	var copies []*savedWork
	if now, err := r.snapshot(ctx, nil); err == nil {
		paths := keepIf(now.uncommitted(nil), func(path string) bool {
			_, isBacklogs := within(backlogDir, filepath.Join(r.top, path))
			return !isBacklogs
		})
		copies = keepCopy(ctx, &r, now, paths, out)
	}
	return func() {
		r.lastLook = nil // The search for an edit that has moved needs a new one.
		for _, loss := range append(losses, judgeCopies(ctx, copies)...) {
			out.print(true, red, rows("lost", loss))
		}
		os.Remove(r.savedDir()) // This fails while it holds lost work.
	}
}

// keepCopy warns of what it cannot copy, since that is no reason to refuse a run.
func keepCopy(ctx context.Context, r *repo, s snapshot, paths []string, out *printer) []*savedWork {
	saved, err := r.saveWork(ctx, s, paths)
	if err != nil {
		out.warn("%v", err)
	} else if len(saved.skipped) > 0 {
		out.warn("there is no room to keep a copy of these uncommitted files: %s", some(saved.skipped))
	}
	return []*savedWork{saved}
}

// reportLostWork comes after the sandbox has closed, since that has the copies' folder mounted.
func reportLostWork(ctx context.Context, ws *workspace) {
	if len(ws.copies) > 0 {
		ws.lostWork = append(ws.lostWork, judgeCopies(ctx, ws.copies)...)
		ws.copies = nil
		os.Remove(ws.repo.savedDir()) // This fails while it holds lost work.
	}
}

// judgeCopies says what has been lost, and lets go of the rest.
func judgeCopies(ctx context.Context, copies []*savedWork) (losses []string) {
	for _, saved := range copies {
		if paths, restore := saved.lost(ctx); len(paths) > 0 {
			const text = "your uncommitted work in %s is gone; to bring it back: %s"
			losses = append(losses, fmt.Sprintf(text, some(paths), restore))
		}
		saved.discard()
	}
	return losses
}
