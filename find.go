package main

// Finding a project's prompt, task list and signal, by the rule in docs/tasks.md. Every command shows this one answer.

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

var (
	// usualFolders are the only ones in which a prompt or a list is looked for.
	usualFolders = []string{".", ".ralph", ".agent", "scripts/ralph", "ralph", "plans"}

	usualPrompts = []string{"PROMPT.md", "PROMPT_build.md", "prompt.md", "AGENT_PROMPT.md"}

	// likelyFolders hold files that are never used unasked, but are offered when nothing fits.
	likelyFolders = []string{".", "*", "*/ralph", "docs/plans", "specs/*", ".kiro/specs/*", ".taskmaster/tasks"}
)

const (
	promptNamePattern = `(?i)^(ralph[-_]?)?prompt([-_]build)?\.(md|txt)$`
	promptLikePattern = `(?i)^(.*prompt.*|ralph)\.(md|txt)$`
	beadsList         = ".beads/issues.jsonl"
)

// inputs are what a run works from.
type inputs struct {
	prompt  prompt // has no name if there is nothing to work from
	backlog bool   // The work is the backlog, which has prompts and lists of its own.
	place   listPlace
	list    string // where the list is now, if there is one
	signal  string
	refusal error // The user must choose a prompt or a list before anything can run.

	why        inputReasons
	passedOver []string
	warnings   []string
	listPaths  []string // where a list may be, even if it is not followed: a change there is still work
	otherLists []string // lists that are not followed, and have open tasks or cannot be read
}

type inputReasons struct {
	Prompt string `json:"prompt"`
	List   string `json:"list"`
	Signal string `json:"signal"`
}

// usualInputs are those of a plain ralph. No stream is read, since a stream may never end.
func usualInputs(c *cli) *inputs {
	given := promptIn(c, c.opts.prompt)
	if isStream(given.path) {
		given.read = func() (string, error) { return "", nil }
	}
	return findInputs(c, "", given)
}

func promptIn(c *cli, path string) prompt { return filePrompt(c.ctx, path, c.repo.top, c.opts, c.out) }

// findInputs decides the prompt, the list and the signal. given has no name unless the user gave a prompt.
func findInputs(c *cli, asked loopMode, given prompt) *inputs {
	in := &inputs{prompt: given}
	in.choosePrompt(c, asked)
	data, _ := in.prompt.read() // Whoever uses the prompt reports that it cannot be read.
	text := decodeText([]byte(data))
	isStock := in.prompt.path == "" || isStockPrompt(c, in.prompt.path)

	if in.refusal == nil || c.opts.tasks != "" {
		in.chooseList(c, namesIn(text), isStock)
	}
	in.passOverLists(c)
	in.chooseSignal(c.opts.signal, text)

	const blankToFill = `(?:^|[^$])(\{\{ ?\w+ ?\}\})` // With a $ before it, it is a workflow's variable.
	if m := re(blankToFill).FindStringSubmatch(text); m != nil {
		in.addWarning("the prompt has the blank %s, which ralph does not fill in", m[1])
	}

	isLeftToUs := isStock && asked == "" && given.name == "" && !in.place.required && in.refusal == nil
	in.chooseBacklog(c, isLeftToUs)
	if isLeftToUs && in.prompt.path == "" && !in.backlog {
		in.offerLikelyFiles()
	}
	if isStock && in.prompt.name != "" && in.list == "" && c.opts.tasks != "none" && in.refusal == nil {
		in.addWarning("the stock build prompt needs a task list, and there is none; ralph prd or ralph plan writes one")
	}
	return in
}

func (in *inputs) choosePrompt(c *cli, asked loopMode) {
	if in.prompt.name != "" {
		in.why.Prompt = "you named it"
		if in.prompt.path == "-" {
			in.why.Prompt = "there is text on stdin"
		}
		return
	}

	own := ownPrompts(c.opts, func(path string) bool { return isStockPrompt(c, path) })
	inOneFolder := func(a, b string) bool { return filepath.Dir(a) == filepath.Dir(b) }
	fitting := slices.CompactFunc(slices.Clone(own), inOneFolder)
	kind := string(cmp.Or(asked, modeBuild))
	if asked != "" || len(own) == 0 {
		fitting = filesNamed(".", "PROMPT_"+kind+".md")
	}
	switch {
	case len(fitting) == 0:
		in.prompt = builtInPrompt(kind, c.opts)
		in.why.Prompt = "there is no prompt file for it"
	case len(fitting) > 1:
		in.prompt = fixedPrompt("", "")
		in.why = inputReasons{Prompt: "more than one fits", List: "that depends on the prompt"}
		in.refuse("more than one prompt fits: "+abbreviate(fitting), fitting, nil)
	default:
		in.prompt = promptIn(c, fitting[0])
		in.why.Prompt = "it has a usual name"
	}

	others := slices.Concat(own, agentPrompts())
	if len(own) == 0 {
		others = append(others, likelyPrompts()...)
	}
	for _, path := range filesOtherThan(in.prompt.path, others) {
		in.passOver("the prompt %s", path)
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
	in.why.List = "the prompt names it"
	whyNone := "the prompt names none that is here"
	if isStock {
		place = stockPlace(in.prompt)
		in.why.List = "it has a usual name"
		whyNone = "there is none in the usual places"
	}
	if c.opts.tasks == "none" {
		in.listPaths = place.paths
		in.why.List = "-tasks is none"
		return
	}

	jobList := openJobsList(c.repo, cwd(), c.opts.branch)
	in.place = widenPlace(c, in.prompt, place, jobList, isStock)
	in.listPaths = in.place.paths
	in.list = in.place.find()
	switch in.list {
	case "":
		in.why.List = whyNone
	case jobList:
		in.why.List = "the open job follows it"
	}

	kind := kindOfList(in.list)
	for _, name := range keepIf(names, soundsLikeList) {
		switch path := placesOfName(name, in.prompt)[0]; {
		case isStock || kind == listOpen: // The run has its list, or the prompt is not the project's.
		case !exists(path):
			in.addWarning("the prompt names %s, which is not here; -tasks FILE sets the list", name)
		case kindOfList(path) == listAbsent:
			in.addWarning("%s has no checkboxes or states, so it gates nothing", relative(path))
		}
	}
	open := distinctFiles(keepIf(in.place.paths, owesTasks))
	switch {
	case kind == listOpen && in.list != jobList && len(open) > 1:
		in.refuse("more than one list has open tasks", nil, open)
		in.why.List = "more than one has open tasks"
		in.list = ""
	case kind == listFinished && in.prompt.path == "-":
		in.passOver("%s, which is finished", relative(in.list))
		in.why.List = "a prompt on stdin is new work"
		in.place.paths = nil
		in.list = ""
	case kind == listEmpty:
		in.why.List += ", but it has no tasks, so it gates nothing"
	}
}

// passOverLists names each other list that has open tasks, or may have.
func (in *inputs) passOverLists(c *cli) {
	others := slices.Concat(in.place.paths, in.place.named, usualLists())
	if !owesTasks(in.list) {
		others = slices.Concat(others, likelyFiles(listLikePattern), []string{beadsList})
	}
	for _, path := range filesOtherThan(in.list, others) {
		if trusted(c.opts.sandbox, absolute(path), c.repo.top) != nil {
			continue
		}
		list, err := readTasks(path)
		switch {
		case err == nil && list.showsTasks() && list.owed() > 0:
			in.passOver("%s, with %s", relative(path), count(list.owed(), "open task"))
			in.otherLists = append(in.otherLists, absolute(path))
		case err == nil || errors.Is(err, errNoList) || !soundsLikeList(path):
		case errors.Is(err, errYAML):
			in.passOver("%s, which is YAML", relative(path))
		default:
			in.passOver("%s, which cannot be read", relative(path))
			in.otherLists = append(in.otherLists, absolute(path))
		}
	}
}

func (in *inputs) chooseSignal(configured, text string) {
	s := chooseSignals(configured, text)
	asked := slices.IndexFunc(s.complete, func(signal string) bool { return strings.Contains(text, signal) })
	in.signal = s.complete[max(asked, 0)]
	in.why.Signal = "it is the default"
	switch {
	case !blank(configured):
		in.why.Signal = "you set it"
	case s.isUnclear():
		in.addWarning("the prompt asks for %s, which may not mean that all is finished; "+
			"-signal TEXT sets the one that does", abbreviate(s.passedOver))
	case s.asked:
		in.why.Signal = "the prompt asks for it"
	}
	for _, signal := range s.passedOver {
		in.passOver("the signal %s", signal)
	}
}

// chooseBacklog makes the backlog the work if it has a better claim than the stock prompt's list.
func (in *inputs) chooseBacklog(c *cli, isLeftToUs bool) {
	b, err := openBacklog(c)
	if err != nil {
		return
	}
	isReady := func(it *item) bool { return it.broken == nil && it.State.before(inPR) && len(b.awaits(it)) == 0 }
	ready := len(keepIf(b.items, isReady))
	kind := kindOfList(in.list)
	isSpent := kind == listFinished || kind == listEmpty
	if isLeftToUs && (in.list == "" || slices.Contains(spareLists, plainName(in.list)) || ready > 0 && isSpent) {
		why := inputReasons{"the project has no prompt of its own", "each item has its own", in.why.Signal}
		*in = inputs{backlog: true, signal: in.signal, why: why}
		in.passOverLists(c)
	} else if ready > 0 {
		in.passOver("%s in the backlog (ralph run)", count(ready, "ready item"))
	}
}

// offerLikelyFiles is for a project with no prompt. The built-in one stands in only if
// there is a list for it, and no file that may be the project's prompt.
func (in *inputs) offerLikelyFiles() {
	prompts := likelyPrompts()
	lists := []string{in.list}
	if in.list == "" {
		prompts = append(prompts, agentPrompts()...)
		lists = in.otherLists
	} else if len(prompts) == 0 {
		return
	}

	in.prompt = prompt{}
	in.why.Prompt = "none has a usual name and place"
	if len(prompts)+len(lists) > 0 {
		in.refuse("no prompt has a usual name and place; -tasks alone uses the built-in one", prompts, lists)
	}
}

// refuse stops a run until the user has chosen one of the prompts or lists.
func (in *inputs) refuse(problem string, prompts, lists []string) {
	var flags []string
	for _, path := range prompts {
		flags = append(flags, quote("-prompt", relative(path)))
	}
	for _, path := range lists {
		flags = append(flags, quote("-tasks", relative(path)))
	}
	choices := printable(strings.Join(atMost(20, flags), "\n  "))
	in.refusal = usagef("%s\nhint: choose one, here or in ralph.toml:\n  %s", problem, choices)
}

func (in *inputs) passOver(format string, args ...any) {
	in.passedOver = append(in.passedOver, fmt.Sprintf(format, args...))
}

func (in *inputs) addWarning(format string, args ...any) {
	in.warnings = distinct(append(in.warnings, fmt.Sprintf(format, args...)))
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

func (in *inputs) notUsed() string { return clip(strings.Join(in.passedOver, "; "), 1000) }

func (in *inputs) explain(out *printer, isDryRun bool) string {
	if isDryRun {
		in.warn(out)
		return in.rows()
	}
	in.tellPassedOver(out)
	return ""
}

// rows give the answer, and why.
func (in *inputs) rows() string {
	return rows(
		"prompt", in.promptName()+" ("+in.why.Prompt+")",
		"list", in.listName()+" ("+in.why.List+")",
		"signal", in.signal+" ("+in.why.Signal+")",
		"not used", in.notUsed())
}

// tellPassedOver follows a line that has the answer with what was not used, and under -v with the reasons.
func (in *inputs) tellPassedOver(out *printer) {
	if out.verbose {
		out.say("why: the prompt (%s), the list (%s), the signal (%s)", in.why.Prompt, in.why.List, in.why.Signal)
	}
	if len(in.passedOver) > 0 {
		out.say("not used: %s", in.notUsed())
	}
	in.warn(out)
}

func (in *inputs) warn(out *printer) {
	for _, warning := range atMost(5, in.warnings) {
		out.warn("%s", warning)
	}
}

// An inputsReport is the answer in JSON.
type inputsReport struct {
	Prompt     nullable     `json:"prompt"`
	List       nullable     `json:"list"`
	Signal     string       `json:"signal"`
	Backlog    bool         `json:"backlog"`
	Why        inputReasons `json:"why"`
	PassedOver []string     `json:"passed_over"`
}

// statusOfInputs gives status its rows on the prompt, the list and the signal, and fills in their JSON fields.
func statusOfInputs(c *cli, r *report) (text string) {
	in := usualInputs(c)
	if in.refusal != nil {
		in.addWarning("%s", oneLine(strings.Replace(in.refusal.Error(), "\nhint:", ";", 1)))
	}
	r.Inputs = &inputsReport{
		Prompt:     nullable(in.prompt.name),
		Signal:     in.signal,
		Backlog:    in.backlog,
		Why:        in.why,
		PassedOver: append([]string{}, slices.Concat(in.passedOver, in.warnings)...),
	}
	if in.list != "" {
		r.Inputs.List = nullable(relative(in.list))
	}

	if list, err := readTasks(in.list); err == nil {
		r.Tasks = list.progress()
		text = rows(
			"tasks", r.Tasks.bar()+" in "+relative(list.path),
			"next", nextTask(c, list, *r).label())
	}
	text += "a plain ralph would use\n" + in.rows()
	return text + rows("warning", strings.Join(in.warnings, "; "))
}

// ownPrompts lists the project's prompts for this agent, folder by folder, and the best of each first.
func ownPrompts(opts *options, isStock func(path string) bool) (paths []string) {
	p, _ := presetFor(opts.agent)
	for _, dir := range usualFolders {
		own := keepIf(filesNamed(dir, strings.ToUpper(p.name)+".md"), holdsSignal)
		paths = append(paths, filesNamed(dir, usualPrompts[:2]...)...)
		if exists(dir + "/prd.json") { // In snarktank/ralph, prompt.md is for amp and CLAUDE.md for claude.
			paths = append(paths, own...)
		}
		paths = slices.Concat(paths, filesNamed(dir, usualPrompts[2:]...), filesMatching(dir, promptNamePattern), own)
	}
	return slices.DeleteFunc(distinctFiles(paths), isStock)
}

// agentPrompts lists the prompts that are for one agent or another.
func agentPrompts() (paths []string) {
	for _, dir := range usualFolders {
		for _, name := range presetNames() {
			paths = append(paths, filesNamed(dir, strings.ToUpper(name)+".md")...)
		}
	}
	return keepIf(paths, holdsSignal)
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
			paths = append(paths, filesMatching(dir, pattern)...)
		}
	}
	return paths
}

// stockPlace says where the list for a stock prompt is, or may appear.
func stockPlace(p prompt) listPlace {
	paths := placesOf(loopLists...)
	if firstExisting(paths...) != "" {
		return listPlace{paths: paths}
	}
	for _, path := range placesOf(spareLists...) {
		// Once init has written the prompt, the list is yet to be planned, and a TODO.md is only wishes.
		if kindOfList(path) != listAbsent && (p.path == "" || !isWishList(path)) {
			return listPlace{paths: append(paths, path)}
		}
	}
	return listPlace{paths: paths}
}

// namedPlace says where the files that a prompt names are, or may appear.
func namedPlace(p prompt, names []string) (place listPlace) {
	const (
		mostPlaces  = 100 // Each costs every iteration a look, so those of missing lists are bounded.
		placeholder = `\$?\{+[\w.-]+\}+|<[\w-]+>|\$\w+`
	)
	if !isStream(p.path) {
		place.named = []string{absolute(p.path)}
	}
	for _, name := range names {
		places := placesOfName(name, p)
		if soundsLikeList(name) && !isYAML(name) && (exists(places[0]) || len(place.paths) < mostPlaces) {
			place.paths = append(place.paths, places...)
		}
		if filepath.Base(name) == "progress.txt" { // A diary's boxes are history.
			continue
		}
		place.named = append(place.named, atMost(2, places)...)
		matches, _ := filepath.Glob(re(placeholder).ReplaceAllString(strings.TrimPrefix(name, "@"), "*"))
		for _, path := range matches {
			place.named = append(place.named, absolute(path))
		}
	}
	place.paths = distinct(place.paths)
	return place
}

// widenPlace adds the open job's list and the usual lists, unless the user gave a prompt that is about other work.
func widenPlace(c *cli, p prompt, place listPlace, jobList string, isStock bool) listPlace {
	wasGiven := c.opts.prompt != "" || p.path == "-"
	isUsual := !wasGiven || slices.Contains(placesOf(usualPrompts...), absolute(p.path))
	isNamed := slices.Contains(place.paths, jobList) || slices.Contains(place.named, jobList)
	if isUsual && !isStock {
		place.named = append(place.named, slices.DeleteFunc(usualLists(), isWishList)...)
	}
	place.named = slices.DeleteFunc(distinct(place.named), func(path string) bool {
		return slices.Contains(place.paths, path) || !canReach(c, path)
	})
	if jobList != "" && (!wasGiven || isNamed || isUsual && place.find() == "") {
		place.paths = distinct(append([]string{jobList}, place.paths...))
	}
	return place
}

// canReach reports whether the agent can change a file.
func canReach(c *cli, path string) bool {
	_, inProject := within(c.repo.top, path)
	return inProject || c.opts.sandbox == noSandbox
}

// usualLists are the places of a list that no prompt points to.
func usualLists() []string { return placesOf(slices.Concat(loopLists, spareLists)...) }

// placesOf gives where files of these names may be or appear in the usual folders.
func placesOf(names ...string) (paths []string) {
	for _, name := range names {
		for _, dir := range usualFolders {
			paths = append(paths, placeIn(dir, name))
		}
	}
	return paths
}

// placesOfName gives the file that a prompt names, or else each place where it may appear: beside
// the prompt, as written, or in the usual folders.
func placesOfName(name string, p prompt) []string {
	written := strings.TrimPrefix(name, "@")
	dir := filepath.Dir(p.path)
	paths := []string{placeIn(dir, written), placeIn(".", written), placeIn(dir, plainName(name))}
	if soundsLikeList(name) {
		paths = append(paths, placesOf(plainName(name))...)
	}
	if path := firstExisting(paths...); path != "" {
		return []string{path}
	}
	return distinct(paths)
}

// placeIn is the absolute path of a file as seen from dir. Its name has an @ before it if the file's has.
func placeIn(dir, name string) string {
	path := pathFrom(absolute(dir), name)
	return cmp.Or(firstExisting(path, filepath.Join(filepath.Dir(path), "@"+filepath.Base(path))), path)
}

// namesIn lists the text files that a prompt names, in its order.
func namesIn(prompt string) (names []string) {
	const (
		most = 1000

		// A name may have placeholders for its folders, and follow the words of a script that has no spaces.
		fileName   = `[\pL\pM\w./@*{}<>$-]*[\pL\pM\w]\.(?:md|txt|jsonl?|ya?ml)\b`
		afterWords = `^.*[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]([\w.@][[:ascii:]]*\.\w+)$`
	)
	// A prompt that has the agent ask a tracker for the next task names that tracker's file.
	prompt = strings.ReplaceAll(prompt, "bd ready", " "+beadsList+" ")
	prompt = strings.ReplaceAll(prompt, "task-master next", " .taskmaster/tasks/tasks.json ")

	seen := map[string]bool{}
	for word := range strings.FieldsSeq(prompt) {
		if !strings.Contains(word, ".") {
			continue
		}
		for _, match := range re(fileName).FindAllString(word, -1) {
			dir, base := filepath.Split(match)
			name := strings.TrimPrefix(dir, "**") + base[strings.LastIndexAny(base, "*{}<>$")+1:]
			if m := re(afterWords).FindStringSubmatch(name); m != nil && !exists(name) {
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
