package main

// Keeping events.jsonl within its bound. Old events lose their long texts, and keep their lines.

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
)

const (
	wholeEvents = 2 << 20 // The newest events, up to this size, stay as they are.
	slimEvents  = 3 << 20 // Beyond this much of the older ones, the oldest go.
	slimText    = 200
)

// slimmed gives what is kept of a log of events that has this size.
func slimmed(log io.Reader, size int64) (kept [][]byte) {
	slimSize := 0
	lines := bufio.NewReader(log)
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return kept
		}
		size -= int64(len(line))
		if size >= wholeEvents {
			line = slimEvent(line)
			slimSize += len(line)
		}
		kept = append(kept, line)
		for slimSize > slimEvents {
			slimSize -= len(kept[0])
			kept[0] = nil
			kept = kept[1:]
		}
	}
}

// slimEvent shortens the texts in one line of the log.
func slimEvent(line []byte) []byte {
	const shortLine = 1 << 10
	var h header
	if len(line) < shortLine || json.Unmarshal(line, &h) != nil || h.Shortened {
		return line
	}
	switch h.Event {
	case eventIteration, eventReview:
		var e iterationEvent
		json.Unmarshal(line, &e)
		e.Shortened = true
		e.Message = lastBytes(e.Message, slimText)
		e.CheckError = lastBytes(e.CheckError, slimText)
		e.Error = clip(e.Error, slimText)
		e.Refusal = clip(e.Refusal, slimText)
		e.Verdict = clip(e.Verdict, slimText)
		e.Doubts = e.Doubts[:min(len(e.Doubts), shownFindings)]
		e.Notes = e.Notes[:min(len(e.Notes), shownFindings)]
		return bytes.Clone(encode(e, "")) // The copy has no spare room.
	case eventStop:
		var e stopEvent
		json.Unmarshal(line, &e)
		e.Shortened = true
		e.CheckError = lastBytes(e.CheckError, slimText)
		e.Detail = clip(e.Detail, slimText)
		e.Doubts = e.Doubts[:min(len(e.Doubts), shownFindings)]
		e.Notes = e.Notes[:min(len(e.Notes), shownFindings)]
		return bytes.Clone(encode(e, ""))
	}
	return line
}
