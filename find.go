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

var (
	// usualFolders are the only ones in which a prompt or a list is looked for.
	usualFolders = []string{".", ".ralph", ".agent", "scripts/ralph", "ralph", "plans"}

	usualPrompts = []string{"PROMPT.md", "PROMPT_build.md", "prompt.md", "AGENT_PROMPT.md"}

	// loopLists are written for loops. A spare list is often prose or wishes, so it counts only where they are missing.
	loopLists  = []string{"prd.json", "feature_list.json", "IMPLEMENTATION_PLAN.md", "fix_plan.md"}
	spareLists = []string{"RALPH_TASK.md", "PRD.md", wishList}

	// likelyFolders hold files that are never used unasked, but are offered when nothing fits.
	likelyFolders = []string{".", "*", "*/ralph", "docs/plans", "specs/*", ".kiro/specs/*", ".taskmaster/tasks"}
)

const (
	wishList  = "TODO.md"
	beadsList = ".beads/issues.jsonl"

	promptNamePattern = `(?i)^(ralph[-_]?)?prompt([-_]build)?\.(md|txt)$`
	promptLikePattern = `(?i)^(.*prompt.*|ralph)\.(md|txt)$`
	listLikePattern   = `(?i)(prd|plan|task|todo|feature)s?(list)?([^a-z].*)?\.(md|txt|jsonl?|ya?ml)$`

	// blankPattern gives a blank that some other program was to fill in. With a $ it is a workflow's variable.
	blankPattern = `(?:^|[^$])(\{\{ ?\w+ ?\}\})`
)

// inputs are what a run works from.
type inputs struct {
	prompt  prompt // It has no name if there is nothing to work from.
	backlog bool   // The work is the backlog, which has prompts and lists of its own.
	place   listPlace
	list    string // where the list is now, if there is one
	signals signals
	refusal error // The user must choose a prompt or a list before anything can run.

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

// inputsFor is for a run, which may take its prompt from stdin.
func inputsFor(c *cli, asked mode) *inputs {
	if c.opts.flagged("prompt") == "" && asked == "" && stdinIsPiped() {
		piped := promptIn(c, "-")
		if _, err := piped.read(); !errors.Is(err, errEmpty) {
			return findInputs(c, asked, piped)
		}
	}
	return findInputs(c, asked, promptIn(c, c.opts.prompt))
}

// usualInputs are those of a plain ralph. No stream is read, since that may never end.
func usualInputs(c *cli) *inputs {
	given := promptIn(c, c.opts.prompt)
	if isStream(given.path) {
		given.read = func() (string, error) { return "", nil }
	}
	return findInputs(c, "", given)
}

func promptIn(c *cli, path string) prompt { return filePrompt(c.ctx, path, c.repo.top, c.opts, c.out) }

// findInputs decides the prompt, the list and the signal. given has no name unless the user gave a prompt.
func findInputs(c *cli, asked mode, given prompt) *inputs {
	in := &inputs{}
	in.choosePrompt(c, asked, given)
	data, _ := in.prompt.read() // Whoever uses the prompt reports that it cannot be read.
	text := decodeText([]byte(data))
	isStock := in.prompt.path == "" || isStockPrompt(c, in.prompt.path)
	isLeftToUs := isStock && asked == "" && given.name == "" && in.refusal == nil

	if in.refusal == nil || c.opts.tasks != "" {
		in.chooseList(c, namesIn(text), isStock)
	}
	in.passOverLists(c)
	in.chooseSignal(c.opts, text)
	if m := re(blankPattern).FindStringSubmatch(text); m != nil {
		in.addWarning("the prompt has the blank %s, which ralph does not fill in", m[1])
	}

	b, err := openBacklog(c)
	readyItems := 0
	if err == nil {
		readyItems = len(b.readyItems())
	}
	if isLeftToUs && err == nil && in.yieldsToBacklog(readyItems) {
		in.useBacklog(c)
		return in
	}
	if readyItems > 0 {
		in.passOver("%s in the backlog (ralph run)", count(readyItems, "ready item"))
	}

	if isLeftToUs && in.prompt.path == "" && in.refusal == nil {
		in.offerLikelyFiles()
	}
	if isStock && in.prompt.name != "" && in.list == "" && c.opts.tasks != "none" && in.refusal == nil {
		in.addWarning("the stock build prompt needs a task list, and there is none; ralph prd or ralph plan writes one")
	}
	return in
}

func (in *inputs) passOver(format string, args ...any) {
	in.passedOver = append(in.passedOver, fmt.Sprintf(format, args...))
}

func (in *inputs) addWarning(format string, args ...any) {
	in.warnings = distinct(append(in.warnings, fmt.Sprintf(format, args...)))
}

// refuse stops a run until the user has typed one of the choices.
func (in *inputs) refuse(problem string, choices []string) {
	const most = 20
	lines := strings.Join(choices[:min(len(choices), most)], "\n  ")
	in.refusal = usagef("%s\nhint: choose one, here or in ralph.toml:\n  %s", problem, printable(lines))
}

// flagsFor gives the flag that chooses each of paths.
func flagsFor(name string, paths []string) (flags []string) {
	for _, path := range paths {
		flags = append(flags, quote(name, relative(path)))
	}
	return flags
}

func (in *inputs) choosePrompt(c *cli, asked mode, given prompt) {
	if given.name != "" {
		in.prompt = given
		in.why.Prompt = "you named it"
		if given.path == "-" {
			in.why.Prompt = "there is text on stdin"
		}
		return
	}

	own := ownPrompts(c.opts, func(path string) bool { return isStockPrompt(c, path) })
	inOneFolder := func(a, b string) bool { return filepath.Dir(a) == filepath.Dir(b) }
	fitting := slices.CompactFunc(slices.Clone(own), inOneFolder)
	kind := string(cmp.Or(asked, modeBuild))
	if asked != "" || len(own) == 0 {
		fitting = keepIf([]string{"PROMPT_" + kind + ".md"}, exists)
	}
	switch len(fitting) {
	case 0:
		in.prompt = builtInPrompt(kind, c.opts)
		in.why.Prompt = "there is no prompt file for it"
	case 1:
		in.prompt = promptIn(c, fitting[0])
		in.why.Prompt = "it has a usual name"
		if slices.Contains(agentPrompts(), fitting[0]) {
			in.why.Prompt = "it is this agent's own file, and holds a signal"
		}
	default:
		in.prompt = fixedPrompt("", "")
		in.why.Prompt = "more than one fits"
		in.why.List = "that depends on the prompt"
		in.refuse("more than one prompt fits: "+abbreviate(fitting), flagsFor("-prompt", fitting))
	}

	others := slices.Concat(own, agentPrompts())
	if len(own) == 0 {
		others = append(others, likelyPrompts()...)
	}
	for _, path := range distinctFiles(others) {
		if !isSameFile(path, in.prompt.path) {
			in.passOver("the prompt %s", path)
		}
	}
}

// ownPrompts lists the project's prompts for this agent, folder by folder, and the best of each first.
func ownPrompts(opts *options, isStock func(path string) bool) (paths []string) {
	p, _ := presetFor(opts.agent)
	for _, dir := range usualFolders {
		own := keepIf(inFolders([]string{strings.ToUpper(p.name) + ".md"}, dir), holdsSignal)
		paths = append(paths, inFolders(usualPrompts[:2], dir)...)
		if exists(dir + "/prd.json") { // In snarktank/ralph, prompt.md is for amp and CLAUDE.md for claude.
			paths = append(paths, own...)
		}
		paths = slices.Concat(paths, inFolders(usualPrompts[2:], dir), filesIn(dir, promptNamePattern), own)
	}
	return slices.DeleteFunc(distinctFiles(paths), isStock)
}

// agentPrompts lists the prompts that are for one agent or another.
func agentPrompts() []string {
	var names []string
	for _, name := range presetNames() {
		names = append(names, strings.ToUpper(name)+".md")
	}
	return keepIf(inFolders(names, usualFolders...), holdsSignal)
}

// holdsSignal tells a CLAUDE.md or its like that drives a loop from one that holds a project's notes.
func holdsSignal(path string) bool {
	text, _ := readText(path)
	s := chooseSignals("", text)
	return s.asked && !s.isUnclear()
}

// likelyPrompts leaves out a planner's prompt, such as PROMPT_plan.md.
func likelyPrompts() []string {
	return slices.DeleteFunc(likelyFiles(promptLikePattern), soundsLikeList)
}

func likelyFiles(pattern string) (paths []string) {
	for _, folder := range likelyFolders {
		dirs, _ := filepath.Glob(folder)
		for _, dir := range dirs {
			paths = append(paths, filesIn(dir, pattern)...)
		}
	}
	return paths
}

// offerLikelyFiles is for a project with no prompt. The built-in one stands in only if
// there is a list for it, and no file that may be the project's prompt.
func (in *inputs) offerLikelyFiles() {
	prompts := likelyPrompts()
	if in.place.required || in.list != "" && len(prompts) == 0 {
		return
	}
	in.prompt = prompt{}
	in.why.Prompt = "there is no prompt file, task list or backlog"

	lists := []string{in.list}
	if in.list == "" {
		prompts = append(prompts, agentPrompts()...)
		lists = in.otherLists
	}
	if choices := slices.Concat(flagsFor("-prompt", prompts), flagsFor("-tasks", lists)); len(choices) > 0 {
		in.why.Prompt = "none has a usual name and place"
		in.refuse("no prompt has a usual name and place; -tasks alone uses the built-in one", choices)
	}
}

func (in *inputs) chooseList(c *cli, names []string, isStock bool) {
	if c.opts.tasks != "" && c.opts.tasks != "none" {
		in.place = requiredList(c.opts.tasks)
		in.list = in.place.find()
		in.why.List = "you named it"
		return
	}
	place := namedPlace(in.prompt, names)
	if isStock {
		place = stockPlace(in.prompt)
	}
	if c.opts.tasks == "none" {
		in.why.List = "-tasks is none"
		in.unfollowed = place.paths
		return
	}

	// A prompt that the user gave may be about other work than the open job's, or than any usual list.
	wasGiven := c.opts.prompt != "" || in.prompt.path == "-"
	isUsual := !wasGiven || slices.Contains(placesOf(usualPrompts), absolute(in.prompt.path))
	jobList := openJobsList(c.repo, cwd(), c.opts.branch)
	isNamed := slices.Contains(place.paths, jobList) || slices.Contains(place.named, jobList)
	keepsJobList := jobList != "" && (!wasGiven || isNamed || isUsual && place.find() == "")
	if isUsual && !isStock {
		place.named = distinct(append(place.named, slices.DeleteFunc(usualLists(), isWishList)...))
	}
	place.named = keepIf(place.named, func(path string) bool {
		return !slices.Contains(place.paths, path) && canReach(c.opts, c.repo.top, path)
	})
	if keepsJobList {
		place.paths = distinct(append([]string{jobList}, place.paths...))
	}
	in.place = place
	in.list = place.find()

	in.why.List = whyList(in.list, jobList, isStock)
	if !isStock && !owesTasks(in.list) {
		in.warnOfMissingLists(names)
	}

	open := distinctFiles(keepIf(place.paths, owesTasks))
	switch kind := kindOfList(in.list); {
	case kind == listOpen && in.list != jobList && len(open) > 1:
		in.refuse("more than one list has open tasks", flagsFor("-tasks", open))
		in.why.List = "more than one has open tasks"
		in.list = ""
	case kind == listFinished && in.prompt.path == "-":
		in.passOver("%s, which is finished", relative(in.list))
		in.why.List = "a prompt on stdin is new work"
		in.unfollowed = place.paths
		in.place.paths = nil
		in.list = ""
	case kind == listEmpty:
		in.why.List += ", but it has no tasks, so it gates nothing"
	}
}

func whyList(list, jobList string, isStock bool) string {
	switch {
	case list == "" && isStock:
		return "there is none in the usual places"
	case list == "":
		return "the prompt names none that is here"
	case list == jobList:
		return "the open job follows it"
	case isStock:
		return "it has a usual name"
	}
	return "the prompt names it"
}

// stockPlace says where the list for a stock prompt is, or may appear.
func stockPlace(p prompt) listPlace {
	paths := placesOf(loopLists)
	if firstExisting(paths...) != "" {
		return listPlace{paths: paths}
	}
	for _, path := range placesOf(spareLists) {
		// After init the list is yet to be planned, and wishes are not it.
		if kindOfList(path) != listAbsent && (p.path == "" || !isWishList(path)) {
			return listPlace{paths: append(paths, path)}
		}
	}
	return listPlace{paths: paths}
}

// namedPlace says where the files that a prompt names are, or may appear.
func namedPlace(p prompt, names []string) (place listPlace) {
	const mostPlaces = 100 // Each costs every iteration a look, so those of missing lists are bounded.
	if !isStream(p.path) {
		place.named = []string{absolute(p.path)}
	}
	for _, name := range names {
		places := placesOfName(name, p)
		if path := firstExisting(places...); path != "" {
			places = []string{path}
		}
		if soundsLikeList(name) && !isYAML(name) && (exists(places[0]) || len(place.paths) < mostPlaces) {
			place.paths = append(place.paths, places...)
		}
		if filepath.Base(name) != "progress.txt" { // A diary's boxes are history.
			matches, _ := filepath.Glob(re(placeholderPattern).ReplaceAllString(strings.TrimPrefix(name, "@"), "*"))
			place.named = slices.Concat(place.named, places[:min(len(places), 2)], matches)
		}
	}
	place.paths = distinct(place.paths)
	place.named = distinctAbsolute(place.named)
	return place
}

// warnOfMissingLists names each list that the prompt names in vain, since it is not here or shows no tasks.
func (in *inputs) warnOfMissingLists(names []string) {
	for _, name := range keepIf(names, soundsLikeList) {
		path := firstExisting(placesOfName(name, in.prompt)...)
		if path == "" {
			in.addWarning("the prompt names %s, which is not here; -tasks FILE sets the list", name)
		} else if kindOfList(path) == listAbsent {
			in.addWarning("%s has no checkboxes or states, so it gates nothing", relative(path))
		}
	}
}

// passOverLists names each other list that has open tasks.
func (in *inputs) passOverLists(c *cli) {
	others := slices.Concat(in.place.paths, in.place.named, usualLists())
	if !owesTasks(in.list) {
		others = slices.Concat(others, likelyFiles(listLikePattern), []string{beadsList})
	}
	for _, path := range distinctFiles(distinctAbsolute(others)) {
		if isSameFile(path, in.list) || trusted(c.opts.sandbox, path, c.repo.top) != nil {
			continue
		}
		list, err := readTasks(path)
		switch {
		case err == nil && showsTasks(list) && list.owed() > 0:
			in.passOver("%s, with %s", relative(path), count(list.owed(), "open task"))
			in.otherLists = append(in.otherLists, path)
		case errors.Is(err, errYAML) && soundsLikeList(path):
			in.passOver("%s, which is YAML", relative(path))
		case kindOfList(path) == listBroken && soundsLikeList(path):
			in.passOver("%s, which cannot be read", relative(path))
			in.otherLists = append(in.otherLists, path)
		}
	}
}

func (in *inputs) chooseSignal(opts *options, text string) {
	in.signals = chooseSignals(opts.signal, text)
	in.why.Signal = "it is the default"
	switch {
	case !blank(opts.signal):
		in.why.Signal = "you set it"
	case in.signals.isUnclear():
		in.addWarning("the prompt asks for %s, which may not mean that all is finished; "+
			"-signal TEXT sets the one that does", abbreviate(in.signals.passedOver))
	case in.signals.foreign:
		in.why.Signal = "the prompt asks for it"
	case in.signals.asked:
		in.why.Signal = "the prompt asks for it"
		isAsked := func(signal string) bool { return strings.Contains(text, signal) }
		in.signals.complete = keepIf(in.signals.complete, isAsked)
	}
	for _, signal := range in.signals.passedOver {
		in.passOver("the signal %s", signal)
	}
}

// yieldsToBacklog reports whether the backlog has a better claim than the list of a stock prompt.
func (in *inputs) yieldsToBacklog(readyItems int) bool {
	if in.place.required || in.refusal != nil {
		return false
	}
	kind := kindOfList(in.list)
	isSpent := kind == listFinished || kind == listEmpty
	return in.list == "" || slices.Contains(spareLists, plainName(in.list)) || readyItems > 0 && isSpent
}

func (in *inputs) useBacklog(c *cli) {
	*in = inputs{backlog: true, signals: in.signals, why: in.why}
	in.why.Prompt = "the project has no prompt of its own"
	in.why.List = "each item has its own"
	in.passOverLists(c)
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

// explain follows a run's first line, which has the answer, with what was passed over, and under -v with the reasons.
func (in *inputs) explain(out *printer) {
	if out.verbose {
		out.say("why: the prompt (%s), the list (%s), the signal (%s)", in.why.Prompt, in.why.List, in.why.Signal)
	}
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

// An inputsReport is the answer in JSON.
type inputsReport struct {
	Prompt     nullable `json:"prompt"`
	List       nullable `json:"list"`
	Signal     string   `json:"signal"`
	Backlog    bool     `json:"backlog"`
	Why        reasons  `json:"why"`
	PassedOver []string `json:"passed_over"`
}

// statusOfInputs gives status its rows on the prompt, the list and the signal, and fills in their JSON fields.
func statusOfInputs(c *cli, r *report) (text string) {
	in := usualInputs(c)
	if in.refusal != nil {
		in.addWarning("%s", oneLine(strings.Replace(in.refusal.Error(), "\nhint:", ";", 1)))
	}
	r.Inputs = &inputsReport{
		Prompt:     nullable(in.prompt.name),
		Signal:     in.signal(),
		Backlog:    in.backlog,
		Why:        in.why,
		PassedOver: append([]string{}, slices.Concat(in.passedOver, in.warnings)...),
	}
	if in.list != "" {
		r.Inputs.List = nullable(relative(in.list))
	}

	if list, err := readTasks(in.list); err == nil {
		r.Tasks = list.progress()
		text = rowsWithin(widthOf(os.Stdout),
			"tasks", r.Tasks.bar()+" in "+relative(list.path),
			"next", nextTask(c, list, *r).label())
	}
	text += "a plain ralph would use\n" + in.rows()
	for _, warning := range in.warnings {
		text += rowsWithin(widthOf(os.Stdout), "warning", warning)
	}
	return text
}

// A listKind is what a file is worth as a list.
type listKind int

const (
	listAbsent listKind = iota // There is no such file, or it is prose or data.
	listEmpty                  // It has a loop's name, and no tasks yet.
	listFinished
	listOpen
	listBroken // It cannot be read, so it may hold open tasks.
)

func kindOfList(path string) listKind {
	if !exists(path) {
		return listAbsent
	}
	list, err := readTasks(path)
	switch {
	case err != nil && !errors.Is(err, errNoList):
		return listBroken
	case err == nil && showsTasks(list) && list.owed() > 0:
		return listOpen
	case err == nil && showsTasks(list) && len(list.tasks) > 0:
		return listFinished
	case hasLoopName(path):
		return listEmpty
	}
	return listAbsent
}

// showsTasks tells a list from a JSON file of data, in which no entry says how it stands.
func showsTasks(list *taskList) bool {
	return list.markdown || list.hasStates || hasLoopName(list.path)
}

func owesTasks(path string) bool { return kindOfList(path) == listOpen }

func hasOpenTasks(path string) bool {
	list, err := readTasks(path)
	return err == nil && slices.ContainsFunc(list.tasks, task.unfinished)
}

// findList is the first of paths that may have open tasks, or else the first that is finished, or else empty.
func findList(paths []string) string {
	var finished, empty string
	for _, path := range paths {
		switch kindOfList(path) {
		case listOpen, listBroken:
			if finished == "" || !isWishList(path) {
				return path
			}
		case listFinished:
			finished = cmp.Or(finished, path)
		case listEmpty:
			empty = cmp.Or(empty, path)
		}
	}
	return cmp.Or(finished, empty)
}

// plainName is a file's name without its folder, or the @ that some put before it.
func plainName(path string) string { return strings.TrimPrefix(filepath.Base(path), "@") }

func isWishList(path string) bool { return plainName(path) == wishList }

func hasLoopName(path string) bool {
	return slices.Contains(loopLists, plainName(path)) || isWishList(path)
}

func soundsLikeList(path string) bool { return re(listLikePattern).MatchString(filepath.Base(path)) }

// usualLists are the places of a list that no prompt points to.
func usualLists() []string { return placesOf(slices.Concat(loopLists, spareLists)) }

// placesOf gives where files of these names may be or appear in the usual folders.
func placesOf(names []string) (paths []string) {
	for _, name := range names {
		for _, dir := range usualFolders {
			paths = append(paths, placeIn(dir, name))
		}
	}
	return paths
}

// placesOfName gives where a file that a prompt names may be: beside the prompt, as written, or in the usual folders.
func placesOfName(name string, p prompt) []string {
	written := strings.TrimPrefix(name, "@")
	dir := filepath.Dir(p.path)
	paths := []string{placeIn(dir, written), placeIn(".", written), placeIn(dir, plainName(name))}
	if soundsLikeList(name) {
		paths = append(paths, placesOf([]string{plainName(name)})...)
	}
	return distinct(paths)
}

// placeIn is the absolute path of a file as seen from dir. Its name has an @ before it if the file's has.
func placeIn(dir, name string) string {
	path := pathFrom(absolute(dir), name)
	return cmp.Or(firstExisting(path, filepath.Join(filepath.Dir(path), "@"+filepath.Base(path))), path)
}

// inFolders lists the files of these names that the folders have.
func inFolders(names []string, dirs ...string) (paths []string) {
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return keepIf(paths, exists)
}

func filesIn(dir, pattern string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() && re(pattern).MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// canReach reports whether the agent can change a file.
func canReach(opts *options, top, path string) bool {
	_, inProject := within(top, path)
	return inProject || opts.sandbox == noSandbox
}

// A prompt that has the agent ask a tracker for the next task names that tracker's file.
var trackerFiles = strings.NewReplacer(
	"bd ready", " "+beadsList+" ",
	"task-master next", " .taskmaster/tasks/tasks.json ",
)

const (
	// fileNamePattern matches a path in a prompt, which may have placeholders for its folders.
	fileNamePattern    = `[\pL\pM\w./@*{}<>$-]*[\pL\pM\w]\.(?:md|txt|jsonl?|ya?ml)\b`
	placeholderPattern = `\$?\{+[\w.-]+\}+|<[\w-]+>|\$\w+`

	// afterWordsPattern gives what follows the words of a script that puts no space before a name.
	afterWordsPattern = `^.*[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]([\w.@][[:ascii:]]*\.\w+)$`
)

// namesIn lists the text files that a prompt names, in its order.
func namesIn(prompt string) (names []string) {
	const most = 1000
	seen := map[string]bool{}
	for word := range strings.FieldsSeq(trackerFiles.Replace(prompt)) {
		if !strings.Contains(word, ".") {
			continue
		}
		for _, match := range re(fileNamePattern).FindAllString(word, -1) {
			dir, base := filepath.Split(match)
			name := strings.TrimPrefix(dir, "**") + base[strings.LastIndexAny(base, "*{}<>$")+1:]
			if m := re(afterWordsPattern).FindStringSubmatch(name); m != nil && !exists(name) {
				name = m[1]
			}
			if !seen[name] && (len(names) < most || hasLoopName(name)) {
				seen[name] = true
				names = append(names, name)
			}
		}
	}
	return names
}

func distinctAbsolute(paths []string) (all []string) {
	for _, path := range paths {
		all = append(all, absolute(path))
	}
	return distinct(all)
}

// distinctFiles keeps one name for each file that exists. A link gives a file two,
// and so does a disk that ignores case.
func distinctFiles(paths []string) []string {
	var seen []os.FileInfo
	return keepIf(distinct(paths), func(path string) bool {
		info, err := os.Stat(path)
		if err != nil {
			return exists(path) // Whoever reads a broken link reports it.
		}
		isNew := !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) })
		seen = append(seen, info)
		return isNew
	})
}

func isSameFile(a, b string) bool {
	return exists(a) && exists(b) && len(distinctFiles([]string{a, b})) == 1
}
