package main

// The gate that runs -check and -until or, with neither, the project's own tests.

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const (
	notFoundStatus = 127
	noTestsStatus  = 5 // of pytest and unittest
)

// A checker is the check of one loop.
type checker struct {
	checkOptions
	patience int // iterations for which its program may be missing; 0 for any number
	out      *printer
	run      func(ctx context.Context, command string, c cmd) (scriptResult, error)

	passedOn treeID // the tree on which it last ran, if it passed
	brokeIn  int    // the job's iteration in which it began to fail, or 0 if it failed from the start
	notFound int    // iterations in a row in which its program was missing
	timeouts int    // in a row
	claims   int    // in a row, that a guess has refused which has never passed
	tooSlow  string // a guess that timed out when it was first run
}

// commands gives what to run, and whether that is a guess.
func (c *checker) commands(j *job) (commands []string, isGuess bool) {
	if !c.guesses {
		return slices.DeleteFunc(slices.Compact([]string{c.check, c.until}), blank), false
	}
	guess := j.Check.Guess
	if guess == "" || !j.Open {
		guess = detect(j.dir).test
	}
	if guess == "" || guess == c.tooSlow {
		return nil, true
	}
	return []string{guess}, true
}

// resume lets go of the job's guess, if the user has changed how the project is tested.
func (c *checker) resume(j *job, since change) {
	isEdited := since.by == byUser && slices.ContainsFunc(pathsOf(since.edits), isManifest)
	if old := j.Check.Guess; old != "" && isEdited && detect(j.dir).test != old {
		c.out.say("%s is no longer how this project is tested, so the check is guessed again", old)
		j.Check = checkRecord{Eased: j.Check.Eased}
	}
}

// describe is for the first line of a run.
func (c *checker) describe(j *job) string {
	commands, isGuess := c.commands(j)
	switch {
	case len(commands) == 0:
		return "no check"
	case isGuess:
		return "check " + commands[0] + " (guessed)"
	}
	return "check " + strings.Join(commands, " and ")
}

func (c *checker) gate(ctx context.Context, j *job, e evidence) (findings, error) {
	commands, isGuess := c.commands(j)
	if len(commands) == 0 {
		return unansweredFailure(j, e), nil
	}
	if c.passedOn == j.Seen && e.turn.ending != succeeded {
		return c.passes(), nil
	}

	before := j.Seen
	result, err := c.runAll(ctx, j, commands)
	if err != nil {
		return nil, err
	}
	if isGuess && j.Check.Guess == "" && !c.takesUp(j, commands[0], result, e) {
		return unansweredFailure(j, e), nil
	}
	j.Check.Failure = result.failure
	if result.failure != "" {
		return c.fails(j, e, result, isGuess && !j.Check.HasPassed)
	}

	if j.Check.Red == before && e.turn.ran {
		const text = "the check is flaky: it failed, and then passed with nothing changed"
		c.out.warn(text)
		j.remark(note(kindFlakyCheck, "", text))
	} else if j.Check.Red != "" {
		noteTurnToGreen(ctx, j, commands)
	}
	j.Check.Red = ""
	j.Check.HasPassed = isGuess
	c.passedOn = j.Seen
	c.notFound, c.timeouts, c.claims = 0, 0, 0
	return c.passes(), nil
}

// runAll stops at the first command that fails.
func (c *checker) runAll(ctx context.Context, j *job, commands []string) (result scriptResult, err error) {
	_, err = j.lend(ctx, byCheck, func() (err error) {
		for _, command := range commands {
			if result, err = c.run(ctx, command, cmd{argv: shell(command)}); err != nil || result.failure != "" {
				break
			}
		}
		return err
	})
	return result, err
}

// takesUp makes a guess the job's check, unless its first run shows that it cannot be one.
// One that is missing or finds no tests is tried again, since the agent may add them.
func (c *checker) takesUp(j *job, guess string, result scriptResult, e evidence) bool {
	isPython := strings.Contains(guess, "pytest") || strings.Contains(guess, "unittest")
	var why string
	switch {
	case result.timedOut && !e.turn.ran:
		why = "it timed out"
		c.tooSlow = guess
	case result.status == notFoundStatus:
		why = "its program was not found"
	case result.status == noTestsStatus && isPython:
		why = "it found no tests"
	default:
		j.Check.Guess = guess
		if e.turn.ran {
			c.out.say("the check is %s from here on", guess)
		}
		return true
	}
	c.out.warnOnce(fmt.Sprintf("going on without the check %s, since %s; -check names another", guess, why))
	return false
}

func (c *checker) passes() findings {
	all := found(levelSupport, kindCheckPasses, "the check passes")
	if c.until != "" {
		all = append(all, found(levelProof, kindUntil, "-until is met")...)
	}
	return all
}

// fails also ends the run if the check cannot work. isUnproven is for a guess that has never passed.
func (c *checker) fails(j *job, e evidence, result scriptResult, isUnproven bool) (findings, error) {
	if c.passedOn != "" {
		c.brokeIn = j.Iterations + 1
	}
	c.passedOn = ""
	if result.status != notFoundStatus {
		j.Check.Red = j.Seen
	}

	advice := "The check failed."
	if !e.turn.ran {
		advice = "The check was failing already, before you came."
	}
	failure := finding{Level: levelFault, Kind: kindCheckFails, Text: "the check fails", output: result.failure}
	if isUnproven { // It may be red for reasons of its own, so it holds no commit back.
		failure.Level = levelOpen
		advice += " The job is not done until it passes."
	} else if c.until == "" { // With -until a failing check is the task itself, not something in its way.
		advice += " Mend that before you start the next task."
	}
	failure.advice = advice + " The end of its output:\n" + fenced(result.failure)

	c.claims = countIf(c.claims, isUnproven && e.turn.ran && e.isDone())
	if c.claims > 1 {
		text := fmt.Sprintf("the agent says that it is done, but %s has never passed\n"+
			"hint: if that is not how this project is tested, name the command with -check, or give -check none",
			j.Check.Guess)
		return append(ends(reasonDoubted, kindDoubts, text), failure), nil
	}
	return findings{failure}, c.isBroken(e, result)
}

// isBroken fails if the check keeps timing out, or if its program stays missing. The
// first iterations get their chance, since they may be what installs it.
func (c *checker) isBroken(e evidence, result scriptResult) error {
	if c.timeouts = countIf(c.timeouts, result.timedOut); c.timeouts > 1 {
		return fmt.Errorf("the check has timed out twice in a row: %s\n"+
			"hint: give one that ends by itself and does not watch for changes, or a longer -timeout",
			lastLines(result.failure, 1))
	}
	c.notFound = countIf(c.notFound, result.status == notFoundStatus && e.turn.ran)
	if result.status != notFoundStatus {
		return nil
	}
	missing := "the check's program was not found: " + oneLine(lastLines(result.failure, 2))
	c.out.warnOnce(missing)
	if c.patience > 0 && c.notFound >= c.patience {
		return fmt.Errorf("%s\nhint: install it, or mend the check", missing)
	}
	return nil
}

// countIf gives the length of a run of events, once one more has or has not happened.
func countIf(n int, hasHappened bool) int {
	if hasHappened {
		return n + 1
	}
	return 0
}

// since says whether the agent broke the check that now fails.
func (c *checker) since() string {
	if c.brokeIn == 0 {
		return "it was failing before this run"
	}
	return fmt.Sprint("it broke in iteration ", c.brokeIn)
}

// unansweredFailure passes on a failure of the check that ended the last run, until an agent has heard of it.
func unansweredFailure(j *job, e evidence) findings {
	if e.turn.ran && e.turn.ending == succeeded {
		j.Check.Failure = ""
	}
	if j.Check.Failure == "" {
		return nil
	}
	const lead = "The check failed when the last run ended. The end of its output:\n"
	return advise(kindTurn, lead+fenced(j.Check.Failure))
}

// refuseInfallible refuses a check whose status is that of a program which only shows the output.
func (o checkOptions) refuseInfallible() error {
	const (
		quotedOrSubstituted = `'[^']*'|"(\\.|[^"\\])*"|\$\([^()]*\)|\x60[^\x60]*\x60|[<>]&`
		endsInViewer        = `[^|]\|&?\s*(\S*/)?(tail|head|tee)(\s[^|;&\n]*)?[\s;)}]*$`
	)
	for _, command := range []string{o.check, o.until} {
		m := re(endsInViewer).FindStringSubmatch(re(quotedOrSubstituted).ReplaceAllString(command, "_"))
		if m != nil && !strings.Contains(command, "pipefail") {
			return usagef("this check cannot fail, since its status is that of %s: %s\n"+
				"hint: leave the pipe out, as ralph keeps only the end of the output anyway", m[2], oneLine(command))
		}
	}
	return nil
}
