package main

// The user's uncommitted work, which an agent's git reset or git clean would take.

import (
	"context"
	"fmt"
	"os"
)

// saveUsersWork copies the uncommitted files that are not known to be the agent's
// or the check's. afterKill means that the user's latest edits pass for the agent's.
func saveUsersWork(ctx context.Context, ws *workspace, afterKill bool) {
	if ws.item != "" || !ws.repo.isGit() {
		return
	}
	ws.copies = ws.repo.abandonedWork()
	ws.lostWork = judgeCopies(ctx, ws)

	b := ws.baseline
	paths := keepIf(b.Seen.uncommitted(b.Generated), func(path string) bool { return afterKill || b.Spared[path] != "" })
	saved, err := ws.repo.saveWork(ctx, b.Seen, paths)
	if err != nil {
		ws.out.warn("%v", err)
	} else if len(saved.skipped) > 0 {
		ws.out.warn("there is no room to keep a copy of these uncommitted files: %s", some(saved.skipped))
	}
	ws.copies = []*savedWork{saved}
}

// reportLostWork comes after the sandbox has closed, since that has the copies' folder mounted.
func reportLostWork(ctx context.Context, ws *workspace) {
	if len(ws.copies) > 0 {
		ws.lostWork = append(ws.lostWork, judgeCopies(ctx, ws)...)
		os.Remove(ws.repo.savedDir()) // This fails while it holds lost work.
	}
}

// judgeCopies says what has been lost, and lets go of the rest.
func judgeCopies(ctx context.Context, ws *workspace) (losses []string) {
	for _, saved := range ws.copies {
		if paths, restore := saved.lost(ctx); len(paths) > 0 {
			losses = append(losses, fmt.Sprintf("your uncommitted work in %s is gone; to bring it back: %s", some(paths), restore))
		}
		saved.discard()
	}
	ws.copies = nil
	return losses
}
