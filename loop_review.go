package main

// A second agent's verdict on the work.

import (
	"encoding/json"
	"strings"
)

// A review is a reviewer's answer, in wreckit's form, and the commit that it is about.
type review struct {
	Status   reviewStatus `json:"status"`
	Reason   string       `json:"reason"`
	Critique string       `json:"critique"`
	Commit   string       `json:"commit"`
}

type reviewStatus string

const (
	approved reviewStatus = "approved"
	rejected reviewStatus = "rejected"
)

// verdictGate makes the gate of a loop that ends when the agent gives a verdict, which it stores.
func verdictGate(verdict *review) gate {
	return resultGate("there is a verdict", func(t *turn) string {
		*verdict = review{}
		if t.worked() {
			*verdict = lastVerdict(t.message)
		}
		if verdict.Status == "" {
			return `the final message has no JSON object whose "status" is "approved" or "rejected"`
		}
		return ""
	})
}

// lastVerdict finds the last review in a message, not counting what is inside one.
func lastVerdict(message string) (verdict review) {
	text := lastBytes(message, 32<<10)
	for {
		start := strings.Index(text, "{")
		if start < 0 {
			return verdict
		}
		text = text[start:]
		var answer struct{ Status, Reason, Critique any }
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.Decode(&answer)
		status := reviewStatus(fold(scalar(answer.Status)))
		if status != approved && status != rejected {
			text = text[1:]
			continue
		}
		points, _ := texts(answer.Critique)
		verdict = review{Status: status, Reason: scalar(answer.Reason), Critique: strings.Join(points, "\n")}
		text = text[decoder.InputOffset():]
	}
}
