package main

// What is found about the work. The same findings feed the agent's next note,
// the decision to stop, the events and the summary.

import (
	"slices"
	"strings"
)

// A level says what a finding does to the run.
type level string

const (
	levelProof   level = "proof"   // The work is finished, unless something stands against it.
	levelSupport level = "support" // It speaks for the work, and finishes nothing.
	levelAdvice  level = "advice"  // It is only told to the agent.
	levelOpen    level = "open"    // The work is not finished, but what there is may be delivered.
	levelFault   level = "fault"   // The work is not finished, and is neither committed nor pushed.
	levelStuck   level = "stuck"   // Nothing more can be done without a person.
)

type findingKind string

const (
	kindTurn        findingKind = "turn"
	kindList        findingKind = "list"
	kindCheckPasses findingKind = "check-passes"
	kindCheckFails  findingKind = "check-fails"
	kindUntil       findingKind = "until"
	kindProtected   findingKind = "protected"
	kindBranch      findingKind = "branch"
	kindCommit      findingKind = "commit"
	kindResult      findingKind = "result"
)

type finding struct {
	Level     level       `json:"-"`
	Kind      findingKind `json:"kind"`
	Path      string      `json:"path"`
	Text      string      `json:"text"`
	Iteration int         `json:"iteration"`

	advice string // what the agent's next note says of it, if the text is not enough
	output string // the end of a failed command's output
}

type findings []finding

// found is a list of one finding.
func found(l level, kind findingKind, text string) findings {
	return findings{{Level: l, Kind: kind, Text: text}}
}

// advise is a list of one finding that only the agent is told.
func advise(kind findingKind, advice string) findings {
	return findings{{Level: levelAdvice, Kind: kind, advice: advice}}
}

func (all findings) at(levels ...level) findings {
	return keepIf(all, func(f finding) bool { return slices.Contains(levels, f.Level) })
}

func (all findings) any(levels ...level) bool { return len(all.at(levels...)) > 0 }

func (all findings) find(kind findingKind) (finding, bool) {
	for _, f := range all {
		if f.Kind == kind {
			return f, true
		}
	}
	return finding{}, false
}

func (all findings) texts() (texts []string) {
	for _, f := range all {
		texts = append(texts, f.Text)
	}
	return texts
}

// against is whatever says that the work is not done.
func (all findings) against() string {
	return strings.Join(all.at(levelOpen, levelFault).texts(), "; ")
}

// unexplained is the faults that have no advice of their own.
func (all findings) unexplained() string {
	faults := slices.DeleteFunc(all.at(levelFault), func(f finding) bool { return f.advice != "" })
	return strings.Join(faults.texts(), "; ")
}
