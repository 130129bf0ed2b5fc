package main

// A fresh agent's verdict on the work.

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
)

const mostRejections = 3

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

func (v review) String() string { return joinNonEmpty("\n\n", v.Reason, v.Critique) }

// A reviewer judges the work of one loop.
type reviewer struct {
	ask    func(ctx context.Context, prompt string, gates ...gate) (outcome, error) // nil if there is nobody to ask
	prompt *string                                                                  // the job's, as last read
	list   *tracker
	doubts *doubter

	rejections int // in this run
}

// gate has a fresh agent judge work that is otherwise done.
func (r *reviewer) gate(ctx context.Context, j *job, e evidence) (findings, error) {
	sum := j.sum()
	switch v := j.rejection(); {
	case v != nil && !e.turn.ran && j.Rejected == sum: // Asking again would only be another throw of the dice.
		return rejection(v), nil
	case v != nil && r.ask == nil:
		return ends(reasonRejected, kindReview, "only -review can lift the last one's rejection: "+v.Reason), nil
	case j.Approved == sum:
		return found(levelSupport, kindReview, "the review approves"), nil
	case r.ask == nil, v == nil && !e.turn.ran && len(j.work) == 0:
		return nil, nil
	}

	var verdict review
	end, err := r.ask(ctx, r.brief(j, e.turn.message), verdictGate(&verdict), noCodeGate(false))
	switch {
	case err != nil:
		return nil, err
	case end.reason == reasonStalled || end.reason == reasonMaxIterations:
		const ofIdling = `^.*? changed nothing, and |\nhint: .*` // That is no fault in a reviewer.
		why := re(ofIdling).ReplaceAllString(end.detail, "")
		return ends(reasonRejected, kindReview, "the review gave no verdict that counts: "+why), nil
	case !end.isSuccess():
		return ends(end.reason, kindReview, "in the review: "+end.detail), nil
	case verdict.Status == approved:
		j.approve()
		// A list that git ignores is no code, so the reviewer may have opened a task in it.
		list, err := r.list.gate(ctx, j, evidence{})
		return append(list.at(levelOpen, levelFault), found(levelSupport, kindReview, "the review approves")...), err
	}

	const keptRejections = 5
	verdict.Commit = j.Head
	j.Rejections = append(j.Rejections[max(0, len(j.Rejections)-keptRejections):], verdict)
	j.Rejected, j.Approved = j.sum(), ""
	if r.rejections++; r.rejections == mostRejections {
		return ends(reasonRejected, kindReview, "the review said no three times: "+verdict.Reason), nil
	}
	return rejection(&verdict), nil
}

func rejection(v *review) findings {
	return found(levelOpen, kindReview, "the review rejected the work").advising(rejectionAdvice(v))
}

func rejectionAdvice(v *review) string {
	return "A reviewer rejected the work. Put this right:\n" + fenced(v.String())
}

// rejectionGate reminds the agent of a rejection until the next review.
func rejectionGate(_ context.Context, j *job, _ evidence) (findings, error) {
	if v := j.rejection(); v != nil {
		return advise(kindReview, rejectionAdvice(v)), nil
	}
	return nil, nil
}

// brief is the reviewer's prompt.
func (r *reviewer) brief(j *job, lastMessage string) string {
	values := reviewValues(j, r.doubts.removed, lastMessage)
	values["job"] = fenced(strings.TrimSpace(*r.prompt))
	values["change"] = "all the files here."
	if j.Start != "" {
		const form = "`git log %s..HEAD`, `git diff %[1]s`, and the new files in `git status`."
		values["change"] = fmt.Sprintf(form, j.Start)
	}
	var tasks []string
	for _, w := range j.List.Tasks {
		if !w.IsAgents {
			tasks = append(tasks, strings.Join(append([]string{"- " + w.task().label()}, w.Criteria...), "\n  - "))
		}
	}
	values["tasks"] = strings.Join(tasks, "\n")
	return fill(strings.TrimRight(builtIn("review"), "\n")+embedded("verdict.txt"), values)
}

// reviewValues fill in assets/verdict.txt, with which every reviewer's prompt ends.
func reviewValues(j *job, removed []removedLine, lastMessage string) map[string]string {
	const (
		mostLines   = 200
		longestText = 8 << 10
	)
	var lines, rejections []string
	for _, line := range removed[:min(len(removed), mostLines)] {
		lines = append(lines, oneLine(line.path)+": "+line.text)
	}
	if len(removed) > mostLines {
		lines = append(lines, "(and more)")
	}
	for _, v := range j.Rejections {
		rejections = append(rejections, clip(v.String(), longestText))
	}

	// A reviewer that repeats the message must not seem to give a verdict which the agent wrote.
	lastMessage = re(`(?i)"(status)"`).ReplaceAllString(lastMessage, "$1")

	values := map[string]string{
		"removed":    strings.Join(lines, "\n"),
		"rejections": strings.Join(rejections, "\n\n"),
		"message":    strings.TrimSpace(lastBytes(lastMessage, longestText)),
	}
	for name, text := range values {
		if text != "" {
			values[name] = fenced(hide(text))
		}
	}
	values["doubts"] = j.Doubts.lines(50, "- ")
	return values
}

// verdictGate makes the gate of a loop that ends when the agent gives a verdict, which it stores.
func verdictGate(verdict *review) gate {
	return func(_ context.Context, _ *job, e evidence) (findings, error) {
		*verdict = review{}
		if e.turn.worked() {
			*verdict = lastVerdict(e.turn.message)
		}
		if verdict.Status != "" {
			return found(levelProof, kindVerdict, joinNonEmpty(": ", string(verdict.Status), verdict.Reason)), nil
		}
		if !e.turn.ran {
			return nil, nil
		}
		const missing = `the final message has no JSON object whose "status" is "approved" or "rejected"`
		return found(levelFault, kindResult, missing), nil
	}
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
