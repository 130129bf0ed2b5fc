package main

// What is found about the work. The same findings feed the agent's next note,
// the decision to stop, the events and the summary.

import (
	"fmt"
	"slices"
	"strings"
)

// A level says what a finding does to the run.
type level string

const (
	levelProof   level = "proof"   // The work is finished, unless something stands against it.
	levelSupport level = "support" // It speaks for the work, and finishes nothing.
	levelAdvice  level = "advice"  // It is only for the agent, or for another gate.
	levelNote    level = "note"    // It is worth a look.
	levelDoubt   level = "doubt"   // It looks like a shortcut. The job keeps it, and the doubter's gates act on it.
	levelOpen    level = "open"    // The work is not finished, but what there is may be delivered.
	levelFault   level = "fault"   // The work is not finished, and is neither committed nor pushed.
	levelEnd     level = "end"     // Nothing more can be done without a person.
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
	kindSetAside    findingKind = "set-aside"
	kindDoubts      findingKind = "doubts"
	kindReview      findingKind = "review"
	kindVerdict     findingKind = "verdict"

	// These are doubts and notes, so users see their names. The auditor has more.
	kindTestsMadeToPass findingKind = "tests-made-to-pass"
	kindCriterionLost   findingKind = "criterion-lost"
	kindTaskSwapped     findingKind = "task-swapped"
	kindNothingDone     findingKind = "nothing-done"
	kindPartlyCommitted findingKind = "partly-committed"
	kindTaskDropped     findingKind = "task-dropped"
	kindUnticked        findingKind = "unticked"
	kindPromptEdited    findingKind = "prompt-edited"
	kindFlakyCheck      findingKind = "flaky-check"
)

type finding struct {
	Level     level       `json:"-"`
	Kind      findingKind `json:"kind"`
	Path      string      `json:"path"`
	Text      string      `json:"text"`
	Iteration int         `json:"iteration"`

	advice  string // what the agent's next note says of it, if the text is not enough
	output  string // the end of a failed command's output
	lasting string // what to call it, if it will stand in the next run too
	ends    reason // why the run stops, at levelEnd
}

func doubt(kind findingKind, path, text string) finding {
	return finding{Level: levelDoubt, Kind: kind, Path: path, Text: text}
}

func note(kind findingKind, path, text string) finding {
	return finding{Level: levelNote, Kind: kind, Path: path, Text: text}
}

func (f finding) sameAs(other finding) bool {
	return f.Kind == other.Kind && f.Path == other.Path && f.Text == other.Text
}

func (f finding) isAboutTheCheck() bool {
	return f.Kind == kindCheckPasses || f.Kind == kindCheckFails || f.Kind == kindUntil
}

func (f finding) String() string {
	return oneLine(joinNonEmpty(" ", string(f.Kind), f.Path) + ": " + f.Text)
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

// ends is a list of one finding that stops the run.
func ends(why reason, kind findingKind, text string) findings {
	return findings{{Level: levelEnd, Kind: kind, Text: text, ends: why}}
}

// advising gives the first finding the words that the agent is told.
func (all findings) advising(advice string) findings {
	all[0].advice = advice
	return all
}

// lastingAs says that the first finding will stand in the next run too, and names it.
func (all findings) lastingAs(name string) findings {
	all[0].lasting = name
	return all
}

func (all findings) has(f finding) bool { return slices.ContainsFunc(all, f.sameAs) }

// as gives a copy at one level.
func (all findings) as(l level) findings {
	all = slices.Clone(all)
	for i := range all {
		all[i].Level = l
	}
	return all
}

func (all findings) paths() (paths []string) {
	for _, f := range all {
		if !slices.Contains(paths, f.Path) {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

// lines gives the first few doubts or notes, one to a line.
func (all findings) lines(most int, bullet string) string {
	var lines []string
	for _, f := range all[:min(len(all), most)] {
		lines = append(lines, bullet+f.String())
	}
	if len(all) > most {
		lines = append(lines, fmt.Sprintf("%sand %d more", bullet, len(all)-most))
	}
	return strings.Join(lines, "\n")
}

func (all findings) at(levels ...level) findings {
	return keepIf(all, func(f finding) bool { return slices.Contains(levels, f.Level) })
}

func (all findings) anyAt(levels ...level) bool { return len(all.at(levels...)) > 0 }

func (all findings) find(kind findingKind) (finding, bool) {
	for _, f := range all {
		if f.Kind == kind {
			return f, true
		}
	}
	return finding{}, false
}

func (all findings) hasKind(kind findingKind) bool {
	_, ok := all.find(kind)
	return ok
}

func (all findings) texts() (texts []string) {
	for _, f := range all {
		texts = append(texts, f.Text)
	}
	return texts
}

// against is whatever says that the work is not done.
func (all findings) against() string {
	return strings.Join(all.at(levelOpen, levelFault, levelEnd).texts(), "; ")
}
