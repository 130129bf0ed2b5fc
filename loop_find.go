package main

// Finding a project's prompt, task list and signal. Every command shows this one answer.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A search is what findInputs goes by, besides the project's files.
type search struct {
	opts    *options
	top     string
	mode    string  // plan or build, if one was asked for
	piped   *prompt // if there is text on stdin
	inFile  func(path string) prompt
	isStock func(path string) bool // The file is the build prompt, just as init wrote it.
	jobList func() string          // the list that an unfinished job has been following

	hasBacklog bool
	readyItems int
}

// inputs are what a run works from.
type inputs struct {
	prompt  prompt // It has no name if there is nothing to work from.
	backlog bool   // The work is the backlog, which has prompts and lists of its own.
	place   listPlace
	list    string // where the list is now, if there is one
	signals signals

	why        reasons
	passedOver []string
	warnings   []string
	unfollowed []string // These would be the list's places, so a change there is still work.
	otherLists []string // These are not followed, and have open tasks or cannot be read.
}

// reasons say why each of the inputs is what it is.
type reasons struct {
	Prompt string `json:"prompt"`
	List   string `json:"list"`
	Signal string `json:"signal"`
}

const scriptNamesIt = "the project's loop script names it"

// findInputs decides the prompt, the list and the signal.
func findInputs(s search) *inputs {
	in := &inputs{}
	in.choosePrompt(s)
	data, _ := in.prompt.read() // Whoever uses the prompt reports that it cannot be read.
	text := decodeText([]byte(data))
	isStock := in.prompt.path == "" || s.isStock(in.prompt.path)

	in.chooseList(s, text, isStock)
	in.chooseSignal(s, text)

	isLeftToUs := isStock && s.mode == "" && s.opts.prompt == ""
	switch {
	case isLeftToUs && s.hasBacklog && in.yieldsToBacklog(s):
		in.backlog = true
		if list, err := readTasks(in.list); err == nil {
			in.passOverList(list)
		}
		in.prompt = prompt{}
		in.list = ""
		in.warnings = nil
		in.why.Prompt = "the project has no prompt of its own"
		in.why.List = "each item has its own"
		return in
	case isLeftToUs && in.prompt.path == "" && in.list == "":
		in.prompt = prompt{}
		in.why.Prompt = "there is no prompt file, task list or backlog"
		in.chooseSignal(s, "")
	case isStock && in.list == "" && s.opts.tasks != "none":
		in.warnings = append(in.warnings, "the stock build prompt needs a task list, and there is none; "+
			"ralph prd or ralph plan writes one")
	}
	if s.readyItems > 0 {
		in.passOver("%s in the backlog (ralph run)", count(s.readyItems, "ready item"))
	}
	return in
}

func (in *inputs) passOver(format string, args ...any) {
	in.passedOver = append(in.passedOver, fmt.Sprintf(format, args...))
}

func (in *inputs) choosePrompt(s search) {
	if s.piped != nil {
		in.prompt = *s.piped
		in.why.Prompt = "there is text on stdin"
		return
	}
	if s.opts.prompt != "" {
		in.prompt = s.inFile(s.opts.prompt)
		in.why.Prompt = "you named it"
		return
	}
	own := ownPrompts(s.opts, s.isStock)
	path := firstExisting("PROMPT_" + cmp.Or(s.mode, "build") + ".md")
	if s.mode == "" && len(own) > 0 {
		path = own[0]
	}
	if path == "" {
		in.prompt = builtInPrompt(cmp.Or(s.mode, "build"), s.opts)
		in.why.Prompt = "there is no prompt file for it"
	} else {
		in.prompt = s.inFile(path)
		in.why.Prompt = "it has a usual name"
	}
	if !slices.Contains(usualPrompts, path) && slices.Contains(scriptsPrompt(), path) {
		in.why.Prompt = scriptNamesIt
	}
	if isAgentFile(path) {
		in.why.Prompt = "it is this agent's instructions for the loop"
	}
	for _, other := range distinctFiles(slices.Concat(own, agentPrompts())) {
		if !isSameFile(other, path) {
			in.passOver("the prompt %s", other)
		}
	}
	if scripts := loopScripts(); len(own) == 0 && len(scripts) > 0 {
		in.passOver("any prompt inside %s", some(scripts))
	}
}

func (in *inputs) chooseList(s search, text string, isStock bool) {
	if s.opts.tasks == "none" {
		in.why.List = "-tasks is none"
		in.unfollowed = placeList(s, in.prompt, namesIn(text), isStock).paths
		return
	}
	if s.opts.tasks != "" {
		in.place = requiredList(s.opts.tasks)
		in.list = in.place.find()
		in.why.List = "you named it"
		return
	}
	names := namesIn(text)
	isLeftToScript := !slices.ContainsFunc(names, hasListName) && isSameFile(in.prompt.path, first(scriptsPrompt()))
	if isLeftToScript { // The script hands the agent this list along with the prompt.
		names = append(names, keepIf(scriptsList(), isMadeForLoops)...)
	}
	in.place = placeList(s, in.prompt, names, isStock)
	in.list = in.place.find()
	switch {
	case in.list == "" && isStock:
		in.why.List = "there is none in the usual places"
	case in.list == "":
		in.why.List = "the prompt names none that is here"
	case in.list == in.place.adopted:
		in.why.List = "the agent has finished a task in it"
	case isLeftToScript, isStock && !hasListName(in.list) && isSameFile(in.list, first(scriptsList())):
		in.why.List = scriptNamesIt
	case isStock:
		in.why.List = "it has a usual name"
	default:
		in.why.List = "the prompt names it"
	}

	list, err := readTasks(in.list)
	if errors.Is(err, errNoList) {
		in.why.List += ", but it has no tasks, so it gates nothing"
	}
	if err == nil && in.prompt.path == "-" && list.progress().finished() {
		in.passOver("%s, which is finished", relative(in.list))
		in.why.List = "a prompt on stdin is new work"
		in.unfollowed = in.place.paths
		in.place.paths = nil
		in.list = ""
	}
	hasWork := err == nil && slices.ContainsFunc(list.tasks, task.unfinished)
	in.passOverLists(s, hasWork)
	if !isStock {
		in.noteMissingLists(names, hasWork)
	}
}

// placeList says where the list for a prompt is, or may appear. names are the files that it names.
func placeList(s search, p prompt, names []string, isStock bool) (place listPlace) {
	dir := filepath.Dir(p.path)
	switch {
	case p.path == "":
		place.paths = usualLists()
	case isStock: // It must hide nothing that the built-in prompt would find, except for a list of wishes.
		place.paths = append(placesOfLists(names, dir), keepIf(usualLists(), isMadeForLoops)...)
	default:
		place.paths = placesOfLists(names, dir)
	}
	if firstExisting(place.paths...) == "" {
		isBare := func(name string) bool { return hasListName(name) && filepath.Dir(name) == "." }
		further := furtherLists()
		if !isStock {
			further = inOtherFolders(keepIf(names, isBare))
		}
		place.paths = append(place.paths, further...)
	}
	if isStock {
		return place
	}

	isUsable := func(path string) bool {
		return !slices.Contains(place.paths, path) && canReach(s.opts, s.top, path)
	}
	place.named = placesOfFiles(names, dir)
	if !isStream(p.path) {
		place.named = distinct(append([]string{absolute(p.path)}, place.named...))
	}
	place.named = keepIf(place.named, isUsable)
	if s.piped == nil && (s.opts.prompt == "" || slices.Contains(usualPrompts, s.opts.prompt)) {
		place.nearby = keepIf(slices.Concat(keepIf(usualLists(), isMadeForLoops), furtherLists()), isUsable)
	}
	if last := s.jobList(); slices.Contains(place.checklists(), last) {
		place.adopted = last
	}
	return place
}

// canReach reports whether the agent can change a file.
func canReach(opts *options, top, path string) bool {
	_, inProject := within(top, path)
	return inProject || opts.sandbox == noSandbox
}

// passOverLists names each other list that has open tasks. hasWork says that the chosen one has some.
func (in *inputs) passOverLists(s search, hasWork bool) {
	others := slices.Concat(in.place.named, in.place.paths, usualLists(), furtherLists())
	if !hasWork {
		others = append(others, likelyLists()...)
	}
	if in.prompt.path == "" { // The built-in prompt stands in for one that may have other lists.
		others = append(others, scriptsFiles()...)
	}
	for _, path := range distinctFiles(others) {
		if isSameFile(path, in.list) || trusted(s.opts, path, s.top) != nil {
			continue
		}
		list, err := readTasks(path)
		switch {
		case err == nil && (list.hasStates || hasListName(path)):
			in.passOverList(list)
		case errors.Is(err, errYAML) && looksLikeYAMLList(path) && !hasWork:
			in.warnings = append(in.warnings, strings.Replace(err.Error(), "\nhint:", ";", 1))
		case err != nil && !errors.Is(err, errNoList) && (hasListName(path) || isBrokenList(path, in.place)):
			in.passOver("%s, which cannot be read", relative(path))
			in.otherLists = append(in.otherLists, path)
		}
	}
}

// isBrokenList tells a list from the other files that a prompt names, which need not be readable as one.
func isBrokenList(path string, place listPlace) bool {
	return slices.Contains(place.named, path) && soundsLikeList(path) && !isYAML(path)
}

func (in *inputs) passOverList(list *taskList) {
	if list.owed() == 0 {
		return
	}
	in.otherLists = append(in.otherLists, list.path)
	if in.list == "" && slices.Contains(in.place.checklists(), list.path) {
		in.passOver("%s, until the agent finishes a task in it (%d open)", relative(list.path), list.owed())
	} else {
		in.passOver("%s, with %s", relative(list.path), count(list.owed(), "open task"))
	}
}

// noteMissingLists names each list that the prompt names in vain, since it is not here or shows no tasks.
func (in *inputs) noteMissingLists(names []string, hasWork bool) {
	isNamed := func(path string) bool { return slices.Contains(in.place.named, path) }
	hasNothing := in.list == "" && !slices.ContainsFunc(in.otherLists, isNamed)
	places := slices.Concat(in.place.paths, in.unfollowed, in.place.named)
	for _, name := range names {
		isListLike := hasListName(name) || hasNothing && soundsLikeList(name)
		if !isListLike {
			continue
		}
		switch path := findNamed(name, places, in.prompt); {
		case path == "" && hasWork:
			in.passOver("%s, which the prompt names and is not here", name)
		case path == "":
			in.warnings = append(in.warnings, "the prompt names "+name+", which is not here; -tasks FILE sets the list")
		case hasNothing && showsNoTasks(path):
			in.warnings = append(in.warnings, relative(path)+" has no checkboxes or states, so it gates nothing")
		}
	}
	in.warnings = distinct(in.warnings) // A prompt may name one file in several ways.
}

func (in *inputs) chooseSignal(s search, text string) {
	in.signals = chooseSignals(s.opts.signal, text)
	switch {
	case !blank(s.opts.signal):
		in.why.Signal = "you set it"
	case in.signals.unclear:
		in.why.Signal = "it is the default"
		in.warnings = append(in.warnings, "the prompt asks for "+some(in.signals.passedOver)+
			", which may not mean that all is finished; -signal TEXT sets the one that does")
	case in.signals.asked:
		in.why.Signal = "the prompt asks for it"
	default:
		in.why.Signal = "it is the default"
	}
	if in.signals.asked && !in.signals.foreign && !in.signals.unclear {
		isAsked := func(signal string) bool { return strings.Contains(text, signal) }
		in.signals.complete = keepIf(in.signals.complete, isAsked)
	}
	for _, signal := range in.signals.passedOver {
		in.passOver("the signal %s", signal)
	}
}

// yieldsToBacklog reports whether the backlog has a better claim than the list.
func (in *inputs) yieldsToBacklog(s search) bool {
	if in.place.required {
		return false
	}
	return !slices.Contains(usualLists(), in.list) || s.readyItems > 0 && isSpent(in.list)
}

// anyList is the list that a run follows, or else the likeliest of the others.
func (in *inputs) anyList(opts *options) string {
	if opts.tasks == "none" {
		return ""
	}
	return cmp.Or(in.list, first(in.otherLists), findList(usualLists()))
}

func (in *inputs) promptName() string {
	if in.backlog {
		return "the backlog's"
	}
	return cmp.Or(in.prompt.name, "none")
}

func (in *inputs) listName() string {
	if in.list == "" {
		return "none"
	}
	return relative(in.list)
}

func (in *inputs) signal() string { return first(in.signals.complete) }

// rows give the answer, and why.
func (in *inputs) rows() string {
	return rowsWithin(widthOf(os.Stdout),
		"prompt", in.promptName()+" ("+in.why.Prompt+")",
		"list", in.listName()+" ("+in.why.List+")",
		"signal", in.signal()+" ("+in.why.Signal+")",
		"not used", in.leftAside())
}

func (in *inputs) leftAside() string {
	const most = 8
	text := strings.Join(in.passedOver[:min(len(in.passedOver), most)], "; ")
	if len(in.passedOver) > most {
		text += fmt.Sprintf("; and %d more", len(in.passedOver)-most)
	}
	return text
}

// explain follows a run's first line, which has the answer, with the reasons and what was passed over.
func (in *inputs) explain(out *printer) {
	out.say("why: the prompt (%s), the list (%s), the signal (%s)", in.why.Prompt, in.why.List, in.why.Signal)
	in.tellPassedOver(out)
}

func (in *inputs) tellPassedOver(out *printer) {
	if len(in.passedOver) > 0 {
		out.say("not used: %s", in.leftAside())
	}
	in.warn(out)
}

func (in *inputs) warn(out *printer) {
	const most = 5
	for _, warning := range in.warnings[:min(len(in.warnings), most)] {
		out.warn("%s", warning)
	}
}
