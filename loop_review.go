package main

// A second agent's verdict on the work.

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
)

const mostRejections = 3

// reviewGate has a fresh agent judge work that is otherwise done.
func reviewGate(ctx context.Context, l *loop, e evidence) (findings, error) {
	job := &l.ws.baseline.Job
	switch isUntouched := !e.turn.ran && !job.Revised; {
	case job.Rejection != nil && isUntouched: // Asking again would only be another throw of the dice.
		return rejection(job.Rejection), nil
	case job.Rejection != nil && len(l.reviewers) == 0:
		text := "only -review can lift the last one's rejection: " + job.Rejection.Reason
		return ends(reasonRejected, kindReview, text), nil
	case len(l.reviewers) == 0:
		return nil, nil
	}

	verdict, end, err := askReviewer(ctx, l)
	switch {
	case err != nil:
		return nil, err
	case end.reason == reasonStalled || end.reason == reasonMaxIterations:
		return ends(reasonRejected, kindReview, "the review gave no verdict that counts: "+end.detail), nil
	case !end.isSuccess():
		return ends(end.reason, kindReview, "in the review: "+end.detail), nil
	case verdict.Status == approved:
		job.approve()
		// A list that git ignores is no code, so the reviewer may have opened a task in it.
		list, err := listGate(ctx, l, evidence{})
		return append(list.at(levelOpen, levelFault), found(levelSupport, kindReview, "the review approves")...), err
	}
	job.Rejection = &verdict
	job.Revised = false
	l.rejections++
	if l.rejections == mostRejections {
		return ends(reasonRejected, kindReview, "the review said no three times: "+verdict.Reason), nil
	}
	return rejection(&verdict), l.ws.handTo(byAgent)
}

func rejection(v *review) findings {
	all := found(levelOpen, kindReview, "the review rejected the work")
	all[0].advice = rejectionAdvice(v)
	return all
}

func rejectionAdvice(v *review) string {
	return "A reviewer rejected the work. Put this right:\n" + fenced(join("\n\n", v.Reason, v.Critique))
}

// rejectionGate reminds the agent of a rejection until the next review.
func rejectionGate(_ context.Context, l *loop, _ evidence) (findings, error) {
	if v := l.ws.baseline.Job.Rejection; v != nil && l.ws.item == "" {
		return advise(kindReview, rejectionAdvice(v)), nil
	}
	return nil, nil
}

// askReviewer is the loop again, in the same workspace, with a verdict for its goal.
func askReviewer(ctx context.Context, l *loop) (verdict review, end outcome, err error) {
	g := goal{
		phase:      phaseReview,
		prompt:     fixedPrompt("built-in review", reviewPrompt(l)),
		gates:      stepGates(verdictGate(&verdict), noCodeGate),
		quickGates: []gate{protectGate},
		branch:     l.goal.branch,
	}
	sub := newLoop(l.ws, l.opts.reviewer, g)
	sub.parent = l
	sub.agents = l.reviewers
	sub.spent = l.spent
	sub.limits.iterations = 3

	b := l.ws.baseline
	b.Frozen = nil
	end, err = sub.run(ctx, evidence{turn: &turn{}})
	b.Frozen = nil
	verdict.Commit = b.Seen.Head
	return verdict, end, err
}

func reviewPrompt(l *loop) string {
	job := &l.ws.baseline.Job
	change := "all the files here."
	if job.Start != "" {
		change = fmt.Sprintf("`git log %s..HEAD`, `git diff %[1]s`, and the new files in `git status`.", job.Start)
	}
	var tasks []string
	for _, t := range l.list.written {
		tasks = append(tasks, strings.Join(append([]string{"- " + t.label()}, t.criteria...), "\n  - "))
	}
	return fill(strings.TrimRight(builtIn("review"), "\n")+embedded("verdict.txt"), map[string]string{
		"change": change,
		"job":    fenced(strings.TrimSpace(l.prompt)),
		"tasks":  strings.Join(tasks, "\n"),
		"doubts": job.doubts().lines(50, "- "),
	})
}

// verdictGate makes the gate of a loop that ends when the agent gives a verdict, which it stores.
func verdictGate(verdict *review) gate {
	return func(_ context.Context, _ *loop, e evidence) (findings, error) {
		*verdict = review{}
		if e.turn.worked() {
			*verdict = lastVerdict(e.turn.message)
		}
		if verdict.Status != "" {
			return found(levelProof, kindVerdict, join(": ", string(verdict.Status), verdict.Reason)), nil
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
