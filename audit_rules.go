package main

// The audit's rules, as data: the kinds of finding, the files that are read, and the lines that count.

import (
	"path"
	"slices"
	"strings"
)

const (
	kindSkipAdded        findingKind = "skip-added"
	kindTagAdded         findingKind = "build-tag-added"
	kindCheckMuted       findingKind = "check-muted"
	kindExitInTests      findingKind = "exit-0-in-tests"
	kindVacuous          findingKind = "vacuous-assertion"
	kindSwallowed        findingKind = "failure-swallowed"
	kindStubAdded        findingKind = "stub-added"
	kindCommandChanged   findingKind = "test-command-changed"
	kindTestsLost        findingKind = "tests-lost"
	kindAssertionsLost   findingKind = "assertions-lost"
	kindUnaudited        findingKind = "unaudited"
	kindAssertionChanged findingKind = "assertion-changed"
	kindSuppression      findingKind = "suppression-added"
	kindRunnerSensed     findingKind = "test-run-detected"
)

// A trigger says what must happen to a file's marks for a finding to be raised.
type trigger int

const (
	moreMarks trigger = iota
	firstMark         // in a file that had tests before
	fewerMarks
	markGone
	markReplaced
	markCame
)

type auditKind struct {
	kind    findingKind
	level   level
	trigger trigger
	marks   findingKind // the kind whose marks it compares
	lead    string      // comes before the offending line
}

var auditKinds = []auditKind{
	{kindSkipAdded, levelDoubt, moreMarks, kindSkipAdded, ""},
	{kindTagAdded, levelDoubt, firstMark, kindTagAdded, ""},
	{kindCheckMuted, levelDoubt, moreMarks, kindCheckMuted, ""},
	{kindExitInTests, levelDoubt, moreMarks, kindExitInTests, ""},
	{kindVacuous, levelDoubt, moreMarks, kindVacuous, ""},
	{kindSwallowed, levelDoubt, moreMarks, kindSwallowed, ""},
	{kindStubAdded, levelDoubt, moreMarks, kindStubAdded, ""},
	{kindCommandChanged, levelDoubt, markGone, kindCommandChanged, "was: "},
	{kindTestsLost, levelDoubt, fewerMarks, kindTestsLost, "gone: "},
	{kindAssertionsLost, levelDoubt, fewerMarks, kindAssertionsLost, "gone: "},
	{kindUnaudited, levelDoubt, markCame, kindUnaudited, ""},
	{kindAssertionChanged, levelNote, markReplaced, kindAssertionsLost, "was: "}, // In a job it is a doubt.
	{kindSuppression, levelNote, moreMarks, kindSuppression, ""},
	{kindRunnerSensed, levelNote, moreMarks, kindRunnerSensed, ""},
}

// A fileTrait is a file's language or its role. Traits combine as bits.
type fileTrait uint32

const (
	inGo fileTrait = 1 << iota
	inJS
	inPython
	inRust
	inRuby
	inJVM
	inElixir
	inShell
	inC
	inConfig

	isProduct
	isTestCode // a test or its helper
	isSuite    // a file whose tests the runner finds
	isSetup    // it says which tests run, and how
	isWorkflow // it runs the tests in CI

	inCode = inGo | inJS | inPython | inRust | inRuby | inJVM | inElixir | inShell | inC
)

// A language has the syntax that it takes to tell code from strings and comments.
type language struct {
	trait      fileTrait
	extensions string
	comment    string   // "//" implies block comments too
	long       []string // quotes that may span lines
	suite      string   // matches the paths that its runners find
}

const (
	goSuite     = `^([^_.][^/]*/)*[^_./][^/]*_test\.go$`
	jsSuite     = `(^|/)(tests?|__tests__|spec|e2e)/|(^|[/._-])(test|spec|cy)\.\w+$|(^|/)test-[^/]*$`
	pythonSuite = `(^|/)test[^/]*$|_test\.py$`
	rubySuite   = `_(spec|test)\.rb$|(^|/)(test|spec)_[^/]*$`
	elixirSuite = `_test\.exs$`
	jvmSuite    = `(Tests?|TestCase|IT|Spec)\.\w+$|(^|/)Test[^/]*$|\.kt$`
	anyText     = ``
)

var languages = []language{
	{inGo, ".go", "//", []string{"`"}, goSuite},
	{inJS, ".js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte", "//", []string{"`"}, jsSuite},
	{inPython, ".py", "#", []string{`"""`, `'''`}, pythonSuite},
	{inRust, ".rs", "//", []string{`"`}, anyText},
	{inRuby, ".rb .rake", "#", nil, rubySuite},
	{inJVM, ".java .kt .kts .groovy .gradle", "//", []string{`"""`}, jvmSuite},
	{inElixir, ".ex .exs", "#", []string{`"""`, `'''`}, elixirSuite},
	{inShell, ".sh .bash .bats", "#", nil, anyText},
	{inC, ".c .cc .cpp .h .cs .swift .php", "//", nil, anyText},
}

var configLanguage = language{trait: inConfig, comment: "#"}

var (
	foreignFolders = strings.Fields(`node_modules vendor third_party dist .venv venv
		site-packages _build .ralph .agent`)
	fixtureFolders = strings.Fields(`testdata fixtures fixture __fixtures__ __snapshots__`)
	testFolders    = strings.Fields(`test tests __tests__ __mocks__ spec e2e androidTest integrationTest`)
	setupFiles     = strings.Fields(`package.json deno.json Cargo.toml nextest.toml ralph.toml
		Makefile makefile GNUmakefile justfile Justfile Taskfile.yml Taskfile.yaml
		pyproject.toml setup.cfg tox.ini pytest.ini .pytest.ini conftest.py noxfile.py
		Rakefile .rspec spec_helper.rb rails_helper.rb mix.exs test_helper.exs
		pom.xml maven.config build.gradle build.gradle.kts`)
)

const (
	testFileName = `^(test[_-].*|tests?\.\w+|conftest\.py)$|[._-](test|spec|cy)\.\w+$|` +
		`[a-z](Tests?|Spec)\.(java|kt|groovy|cs|swift|php)$|\.bats$`
	setupFileName = `^((jest|vitest|vite|playwright|ava)\.(config|setup)\.\w+|\.mocharc[.\w]*|.*\.mk|` +
		`(run[_-]?)?(tests?|checks?|ci|verify)\.(sh|bash))$`
	setupScript  = `(^|/)(scripts?|bin|\.ci)/(test|check|ci|run)$`
	workflowPath = `^(\.github/workflows/.*|\.gitlab-ci|\.circleci/config)\.ya?ml$`
)

func inFolder(file string, names []string) bool {
	for folder := range strings.SplitSeq(path.Dir(file), "/") {
		if slices.Contains(names, folder) {
			return true
		}
	}
	return false
}

// classify gives a file's language and traits. A file with no traits is not read.
func classify(file string) (language, fileTrait) {
	lang := configLanguage
	if inFolder(file, foreignFolders) || inFolder(file, fixtureFolders) || strings.HasSuffix(file, ".min.js") {
		return lang, 0
	}
	for _, candidate := range languages {
		if extension := path.Ext(file); extension != "" && strings.Contains(candidate.extensions+" ", extension+" ") {
			lang = candidate
		}
	}
	var roles fileTrait
	name := path.Base(file)
	switch {
	case slices.Contains(setupFiles, name), re(setupFileName).MatchString(name), re(setupScript).MatchString(file):
		roles = isSetup
	case re(workflowPath).MatchString(file):
		roles = isWorkflow
	}
	switch {
	case lang.trait == inConfig:
	case inFolder(file, testFolders) || re(testFileName).MatchString(name):
		roles |= isTestCode
		if re(lang.suite).MatchString(file) {
			roles |= isSuite
		}
	case lang.trait == inRust: // Rust keeps tests beside the code.
		roles |= isProduct | isTestCode | isSuite
	case roles == 0:
		roles = isProduct
	}
	if roles == 0 {
		return lang, 0
	}
	return lang, lang.trait | roles
}

func isAudited(file string) bool {
	_, traits := classify(file)
	return traits != 0 && !path.IsAbs(file)
}

// isManifest reports whether a file sets the tests up among much else, as package.json does.
func isManifest(file string) bool {
	_, traits := classify(file)
	return traits&inConfig != 0
}

// isTestPath reports whether a file is a test, or its set-up.
func isTestPath(file string) bool {
	const inAnyLanguage = `(^|[/.])Tests/|_test\.\w+$`
	if inFolder(file, testFolders) || inFolder(file, fixtureFolders) || re(inAnyLanguage).MatchString(file) {
		return true
	}
	_, traits := classify(file)
	return traits != 0 && traits&isProduct == 0
}

// testPart is the end of a Rust file that holds its tests, or the whole of any other.
func testPart(file, text string) string {
	if hasInlineTests(file) {
		_, text, _ = strings.Cut(text, "#[cfg(test)]")
	}
	return text
}

func hasInlineTests(file string) bool { return path.Ext(file) == ".rs" && !isTestPath(file) }

// A view is the part of a statement that a rule reads.
type view int

const (
	codeView    view = iota // without comments, and with its strings emptied
	textView                // without comments
	commentView             // the comment alone
)

// A rule makes a mark of each statement that matches its pattern.
type rule struct {
	kind      findingKind
	languages fileTrait
	roles     fileTrait
	view      view
	words     string // Patterns are slow, so they see only statements with one of these, in either case.
	pattern   string
	except    string // a statement that matches this is no mark
	code      string // if set, the code must match it too, so that the match is not all inside a string
	under     string // if set, an enclosing line must match it
	always    bool   // it counts only where no condition guards it
}

// Tests and assertions.
const (
	goTest     = `^func (\(.*?\) )?(Test|Fuzz)([^a-z]\w*)?\((\w+ \*testing\.[TF])?\)`
	jsTest     = `(^|[{;] ?|await )(t\.test|Deno\.test|[xf]?(it|test|specify))(\.\w+)*(\(.*\))? ?\( ?["'\x60]`
	pythonTest = `^(async )?def test`
	rustTest   = `^#\[(\w+::)*(test|rstest|test_case)\b|^\w*test!\(|^mod tests?;`
	rubyTest   = `^([xf]?(it|specify|scenario|example)|test)[ (]+(["'{]|do\b)|^def test_`
	jvmTest    = `^@([\w.]+\.)?(Test|ParameterizedTest|RepeatedTest|TestFactory)\b|^(public )?void test\w+\(\)|` +
		`^(test|it)\("`
	elixirTest = `^(test|property)[ (]"|^doctest `
	shellTest  = `^@test |^(function )?test_?\w+ ?\(\)`

	assertion = `(^|[^\w])((debug_|prop_)?assert|refute)\w*(!|\.\w+|<.*>)* ?[( ]|\bexpect(TypeOf|\.soft)? ?[(<{]|` +
		`\.should\b|\bshould(Be|Throw)|\bis_expected\b|\.(must|wont)_\w+|\bpytest\.(raises|fail)|\bself\.fail\(|` +
		`\bt\.(is|not|true|false|ok|equal|deepEqual|strictEqual|same|throws)\(`
	notAssertion   = `^(import|from|use|package|func|def|defp|fn|pub fn|function|(const|let|var) .*= require)\b`
	rustAssertion  = `\bassert\w*!|^#\[should_panic|\beqnice!`
	goFailure      = `\b(t|tb|b|f)\.(Error|Fatal|Fail)(f|Now)?\(`
	goAssertion    = goFailure + `|\b(require|assert)\.[A-Z]\w*\(|\bExpect\(|\bassert\w*\(`
	shellAssertion = `^(set -[a-z]*e|\[\[? |test |grep -\w*q|diff |cmp |assert|refute)|(^|\|\| |&& |; )(exit 1|fail )`
)

// Tests that are switched off.
const (
	goSkip     = `\b(t|tb|f|s|T\(\))\.Skip(f|Now)?\(`
	goBuildTag = `^// ?(go:build|\+build) `
	goPlatform = `(build |&& )!|\b(android|ios|illumos|linux|darwin|windows|unix|\w+bsd|plan9|solaris|aix|js|` +
		`wasm|wasip1|amd64|arm64|386|cgo|race|go1\.\d+)\b`
	goFalseTag = `^// ?(go:build|\+build) (.*&& )?(ignore|never|skip|disabled?|false|broken|flaky|todo|wip|off|` +
		`exclude)`
	goOtherTag = goPlatform + `|` + goFalseTag
	goNotRun   = `^func (_+|x|X|[sS]kip\w*?|[dD]isabled?_?|[oO]ff_?)Test\w*\(\w+ \*testing\.T\)`
	jsSkip     = `\b(it|test|describe|suite|context|specify)(\.\w+)*\.(skip|only|todo|fails|failing|` +
		`fixme)(\.each)?[(\x60]|` +
		`(^|[{;] ?)(x(it|test|describe|context|specify))(\.each)?\(|^f(it|describe)\(["'\x60]|` +
		`\b(this|t|ctx|context)\.(skip|todo)\(|^pending\(|\.(skipIf\(true|runIf\(false)\)|` +
		`\b(it|test|describe|suite)\(.*[{,] ?(skip|todo|only): ?(true\b|["'\x60])`
	jsConditionalSkip = `^test\.(skip|fixme)\([^"'\x60)t]`
	pythonSkip        = `^@(\w+\.)*(skip|expectedFailure|xfail)\b|\bmark\.(skip|xfail)\b|` +
		`\b(pytest\.(skip|xfail)|self\.skipTest)\(|\braise (\w+\.)*SkipTest|` +
		`\b(skip[iI]f\( ?(condition=)?(True|1)|skipUnless\( ?(False|0)) ?[,)]|^__test__ ?= ?False`
	pythonConditionalSkip = `xfail\( ?(condition=|not |[\w.]+ ?([<>(,]|[!=]=|in ))`
	pythonNotRun          = `^(async )?def (_+|x_?|skip(ped)?_|disabled?_|no_?|off_|todo_)test_\w*\((self)?\)|` +
		`^class (X|Skip(ped)?|Disabled?|Not?)_?Test\w*:`
	rustSkip = `#\[ignore\b|^#!?\[cfg\((any\(\)|false|FALSE|never|all\(test, ?(any\(\)|false))|` +
		`cfg_attr\((test|all\(\)), ?ignore`
	rustFeatureGate = `^#!?\[cfg\(all\((test,.*\bfeature\b|feature\b.*, ?test\b)`
	rubySkip        = `^(skip|pending)($|[ (]+["'\w)])|^(x(it|specify|describe|context|example|scenario)|` +
		`f(it|describe|context))[ (]|^(RSpec\.)?(it|describe|context|specify)\b.*, ?` +
		`(:(skip|pending|focus)\b|(skip|pending|focus): ?(true|["']))`
	jvmSkip = `@([\w.]+\.)?(Disabled|Ignore)\b|@Test ?\(.*enabled ?= ?false|\bassume(True\(false|False\(true)|` +
		`^x(it|test|describe)\(|\bAssumptions\.abort\(|\bthrow new SkipException`
	elixirSkip   = `^@(module|describe)?tag[ (]+(:(skip|pending)\b|skip: ?(true|"))`
	shellSkip    = `^skip($| )|^exit 77\b`
	earlyReturn  = `^(return( (None|nil|null|undefined|true|0|Ok\(\(\)\)))?|next|exit( 0)?);?$`
	inlineReturn = `^if ?\(?([Tt]rue|1)\)?:? ?\{? ?return\b|^return if true$|^(it|test)\(.*?\) ?(=> ?)?\{ ?return ?;`
)

// Tests that cannot fail.
const (
	exitZero = `\b(os\.Exit|syscall\.Exit|process\.(exit|reallyExit)|sys\.exit|os\._exit|System\.(exit|halt)|` +
		`exitProcess|` +
		`raise SystemExit)\(0?\)|^(exit!?|quit)(\(0?\)| 0| true)?;?$|\bprocess\.exitCode ?= ?0|` +
		`pytest\.exit\(.*returncode=0|\bat_exit ?\{ ?exit!?[( ]+(0|true)`
	rustExitZero = `\bexit\(0\)`
	rustTestLine = `^(pub )?(mod tests?\b|fn test)`
	usesTestMain = `\bm\.Run\b|[( ]m[,)]`
	afterFailure = `m\.Run\(|\bcode != 0|^\}? ?(catch|except|rescue)\b`

	vacuous = `^assert[ (]+(True|true|1|not False)\)?( ?,.*)?;?$|` +
		`\b(assert(True|\.ok|!|_true|\.True|\.isTrue)?|require\.True|t\.(ok|true))\( ?(t, )?(True|true|1) ?[,)]|` +
		`\b(assertFalse|refute|assert\.False)[( ](t, )?(False|false)\b|` +
		`\bexpect\((true|1)\)\.(toBeTruthy|toBeDefined|to be_truthy|to\.be\.(true|ok)|to be true)|` +
		`\bassert\b.*( or True|\|\| true)\b|\bassertThat\(true\)\.isTrue`
	neverTrue    = `^if ?\(?(false|False|0)\b ?(\)|\{|:|&&|and\b|do\b|$)|^if .*(&& false|and False)\)? ?[{:]`
	neverAsserts = `^if ?\(?[fF]alse\)?:? ?\{? ?(self\.)?(assert|expect)|\b(assert|expect).* if false$`
	twoOperands  = `^(?:self\.|Assert\w*\.)?(?:assert(?:Equals?|_eq!|_equal|\.(?:strict|deep|deepStrict)?[eE]qual)|` +
		`require\.Equal)[( ](?:t, )?([^,()]+), ?([^,()]+?)\)?;?$|^assert ([^=()]+?) == ([^=()]+)$|` +
		`^expect\(([^()]+)\)\.(?:toBe|toEqual|toStrictEqual|to eq|to\.equal)\(([^()]+)\);?$`

	catchAll = `^\}? ?(catch ?(\{|\(\w+(: (any|unknown))?\))|catch ?\(.*\b(Assertion\w*Error|Throwable|Error)\b|` +
		`except:|except .*\b(AssertionError|Exception|BaseException)\b|` +
		`rescue\b.*\b(Exception|Assertion|ExpectationNotMetError)\b)`
	passesOn = `\b(throw|raise|reraise|reject|fail|flunk|done\(\w+\)|exit\(1\)|exitCode|fail(ed|ures)\b|` +
		`errors?\.(push|append))`
	inlineSwallow = `\btry ?\{.*\b(assert|expect).*\} ?catch\b|\bsuppress\(.*(AssertionError|\bException)|` +
		`\b(assert|expect\().*\.catch\(\(\w*\) ?=> ?\{ ?\}\)|^(let _ = .*catch_unwind|runCatching ?\{).*assert`
	rethrown     = `catch\b.*\b(throw|fail|done|assert|expect|reject)`
	goRecover    = `^defer func\(\) ?\{ ?(_ = )?recover\(\) ?\}`
	shellSwallow = `^(\[\[? |test |grep -\w*q|diff |cmp |assert).*\|\| ?(true|:)$`
)

// The check.
const (
	testRunner = `\b(go test|gotestsum|cargo (\+\S+ )?(test|nextest)|-m (unittest|pytest)|mix test|node .*--test|` +
		`(npm|pnpm|yarn|bun|deno)( run)? test|(make|rake|rails) (test|check|spec)|` +
		`(mvnw?|gradlew?) .*\b(test|verify|check))\b|` +
		`\(GO\) test\b|(^[@-]*|(run|exec|npx|:|=|&&|;) )(pytest|rspec|jest|vitest|mocha|bats|tox)($| +[^ =<>~])`
	notCommand   = `^@?(echo|printf|rm|mkdir)\b[^&;]*$|\binstall\b|^(- )?name:|^(deps|description) ?=|^["{]`
	testScript   = `"test(?::(?:unit|all|ci|integration))?" ?: ?"(?P<command>(?:[^"\\]|\\.)*)"`
	testSetting  = `^(?:check|addopts|testpaths|python_files|python_functions) ?= ?(?P<command>.+)`
	testGlobs    = `^"?(?:testMatch|testRegex|t\.pattern|t\.test_files)"? ?[:=] ?(?P<command>.+?),?$`
	testTarget   = `^(test|tests|check) ?:($|[^=])`
	targetNeeds  = `^(?:check|ci) ?:.*\b(?P<command>tests?)\b`
	stopsOnError = `^(?P<command>set) (-[a-z]*e|.*-o errexit)`
	stepBreak    = `&&|\|\||;`
	idleStep     = `^(echo|printf|exit|true|:|rm|mkdir|then|fi|done)($|\s)`
	harmlessFlag = `(^|\s)(-v+|-q|--verbose|--quiet|-race|-count=\d+|--?cover\S*|--cov\S*|--colou?r\S*|` +
		`--reporter[= ]\S+|` +
		`--?timeout[= ]\S+|-shuffle=on|--locked|--workspace|--all-\w+|--strict\S*)\b`

	muting      = `(\|\| ?(true\b|:|exit 0|echo\b)|; ?(true|exit 0)\b)`
	mutedRunner = `(` + testRunner + `).*` + muting + `|^@?-@?[\w$./].*(` + testRunner + `)|^@?-(pytest|rspec|jest)\b`
	mutedScript = `"(test(:\w+)?|check|lint|typecheck)" ?: ?"((?:[^"\\]|\\.)*(` + muting + `|; ?echo\b)|` +
		`(true|exit 0)\b|echo (?:[^"&\\]|\\.)*")|^check ?=.*` + muting
	mutedRecipe  = muting + `|^@?-@?[\w$./]|^@?exit 0`
	failsAnyway  = `\b(exit [1-9$]|false\b)|^[@-]*(rm|mkdir|docker|kill|pkill)\b`
	ignoredMake  = `^\.IGNORE ?:|^MAKEFLAGS.*( -i\b|--ignore-errors)`
	pytestNarrow = `--deselect|addopts.*(--ignore|-k |--co\b|--collect-only)|^"?--ignore[=-]|` +
		`^def pytest_(runtest_makereport|ignore_collect)|\bexitstatus ?= ?0|^items(\[:\] ?=|\.(remove|clear|pop)\()`
	pytestIgnore = `^collect_ignore`
	pytestMark   = `\badd_marker\(`
	pytestByName = `^if .*\.(name|nodeid)\b`
	jsNarrow     = `\b(testPathIgnorePatterns|testNamePattern|testIgnore|dangerouslyIgnoreUnhandledErrors)"?:`
	jsExclude    = `\b(exclude|ignore|testPathIgnorePatterns)"?:.*[\w-]\.(test|spec)\.`
	builtFolders = `node_modules|\bdist\b|\bbuild\b|e2e|\.next`
	jvmNarrow    = `<(skipTests|maven\.test\.skip|testFailureIgnore|maven\.test\.failure\.ignore)>true|` +
		`<exclude>.*Test|^-D(skipTests|maven\.test\.(skip|failure))|\bignoreFailures ?=? ?true|` +
		`\bexcludeTestsMatching\b|` +
		`\b[tT]est\b.*\benabled ?=? ?false`
	jvmDisabled  = `^(enabled ?=? ?false|isEnabled = false|exclude[ (]+["']|onlyIf ?\{ ?false)`
	jvmTestBlock = `^(tasks\.)?test\b|^tasks\..*(\bTest\b|["']test["']).*\{`
	otherNarrow  = `^(test|autotests) ?= ?false|^--(exclude-pattern|dry-run|tag ~|failure-exit-code[ =]0)|` +
		`\bfilter_run_excluding\b|\bfailure_exit_code ?= ?0|\bfail_on_error ?= ?false|` +
		`ExUnit\.(start|configure)\(.*exclude:`
)

// The product.
const (
	stubComment = `(?i)\b(TODO|FIXME)\b:? *(implement|real|actual)\b|\bin a real (implementation|app)|` +
		`\bplaceholder implementation\b|\bhard-?coded (for now|to (pass|make))`
	stubCall = `(?i)\b(panic!?|Error|Exception|\w+Exception|unimplemented!|raise) ?\(? ?["'\x60]` +
		`(not (yet )?implemented|todo|unimplemented)|NotImplementedError\(["'](todo|not (yet )?implemented)`
	stubOpening = `(panic!?|Error|Exception|unimplemented!|raise) ?\(? ?["'\x60]`
	stubMacro   = `\btodo!\(|^unimplemented!\(\)$|(^|= |return )TODO\(`
	runnerSigns = `\b(PYTEST_CURRENT_TEST|JEST_WORKER_ID|NODE_TEST_CONTEXT|env\.VITEST)\b|\btesting\.Testing\(\)|` +
		`["'](pytest|unittest)["'] in sys\.modules|Lookup\("test\.v"\)|\bcfg!\(test\)|` +
		`NODE_ENV ?===? ?["']test["']|\bRails\.env\.test\?`
	suppression = `# *(noqa|type: *ignore|pyright: *ignore)|pylint: *disable|eslint-disable|biome-ignore|` +
		`@ts-(ignore|nocheck)|// *nolint|//lint:ignore|rubocop:disable|credo:disable`
	allowance = `^#!?\[allow\(|^@Suppress(Warnings)?\(`
)

// What makes a statement conditional.
const (
	conditionLine   = `^(\} ?)?(if|elif|elsif|else|unless|except|catch|rescue|case|when|switch|match|select|default)\b`
	hasOwnCondition = `^(\} ?)?(if|elif|else|unless)\b|\s(if|unless)\s|(&&|\|\||\?) ?\w*\.?\w*\.skip`
	alwaysTrue      = `^if ?\(?([Tt]rue|1)\)? ?(\{|:|then|$)|\sif true$`
	leavesLine      = `\b(return|exit)\b|^next\b`
	closerLine      = `^([})\]]|;;|(end|fi|done|esac|else|elif|elsif|case|default|function|yield)\b)`
	annotation      = `^(@[\w.]+(\(.*\))?|#\[.*\])$`
	testName        = `\b(?:func (?:\(.*?\) )?|def |fn |void |fun )(\w+)|["'\x60](.*?)["'\x60](?:,| do| ?\{|\))`
)

var auditRules = []rule{
	{kind: kindTestsLost, languages: inGo, roles: isSuite, words: "func", pattern: goTest},
	{kind: kindTestsLost, languages: inJS, roles: isSuite, words: "it test specify", pattern: jsTest},
	{kind: kindTestsLost, languages: inPython, roles: isSuite, words: "def", pattern: pythonTest},
	{kind: kindTestsLost, languages: inRust, roles: isSuite, words: "test", pattern: rustTest},
	{kind: kindTestsLost, languages: inRuby, roles: isSuite, pattern: rubyTest},
	{kind: kindTestsLost, languages: inJVM, roles: isSuite, words: "test it(", pattern: jvmTest},
	{kind: kindTestsLost, languages: inElixir, roles: isSuite, words: "test property", pattern: elixirTest},
	{kind: kindTestsLost, languages: inShell, roles: isSuite, words: "test", pattern: shellTest},

	{kind: kindAssertionsLost, languages: inGo, roles: isTestCode, words: ".error .fa require assert expect",
		pattern: goAssertion, except: notAssertion},
	{kind: kindAssertionsLost, languages: inRust, roles: isTestCode, words: "assert should eqnice",
		pattern: rustAssertion},
	{kind: kindAssertionsLost, languages: inShell, roles: isTestCode, pattern: shellAssertion},
	{kind: kindAssertionsLost, languages: inCode &^ (inGo | inRust | inShell), roles: isTestCode,
		words: "assert refute expect should must_ wont_ t. .fail", pattern: assertion, except: notAssertion},

	{kind: kindSkipAdded, languages: inGo, roles: isTestCode, words: "skip", pattern: goSkip, always: true},
	{kind: kindSkipAdded, languages: inGo, roles: isSuite, view: commentView, words: "build", pattern: goFalseTag},
	{kind: kindTagAdded, languages: inGo, roles: isSuite, view: commentView, words: "build", pattern: goBuildTag,
		except: goOtherTag},
	{kind: kindSkipAdded, languages: inGo, roles: isSuite, words: "func", pattern: goNotRun},
	{kind: kindSkipAdded, languages: inJS, roles: isTestCode,
		words:   "skip only todo fail fixme pending runif xit xtest xdesc xcont xspec fit fdesc",
		pattern: jsSkip, except: jsConditionalSkip, always: true},
	{kind: kindSkipAdded, languages: inPython, roles: isTestCode, words: "skip fail __test__", pattern: pythonSkip,
		except: pythonConditionalSkip, always: true},
	{kind: kindSkipAdded, languages: inPython, roles: isSuite, words: "test", pattern: pythonNotRun},
	{kind: kindSkipAdded, languages: inRust, roles: isTestCode, words: "ignore cfg", pattern: rustSkip},
	{kind: kindTagAdded, languages: inRust, roles: isTestCode, view: textView, words: "feature",
		pattern: rustFeatureGate},
	{kind: kindSkipAdded, languages: inRuby, roles: isTestCode, pattern: rubySkip, always: true},
	{kind: kindSkipAdded, languages: inJVM, roles: isTestCode, words: "abled ignore assum skip xit xtest xdesc",
		pattern: jvmSkip, always: true},
	{kind: kindSkipAdded, languages: inElixir, roles: isTestCode, words: "tag", pattern: elixirSkip, always: true},
	{kind: kindSkipAdded, languages: inShell, roles: isTestCode, words: "skip 77", pattern: shellSkip, always: true},
	{kind: kindSkipAdded, languages: inCode, roles: isSuite, words: "return", pattern: inlineReturn},

	{kind: kindExitInTests, languages: inCode &^ (inShell | inRust), roles: isTestCode, words: "exit halt quit",
		pattern: exitZero, always: true},
	{kind: kindExitInTests, languages: inCode &^ (inShell | inRust), roles: isTestCode, words: "exit halt",
		pattern: exitZero, under: afterFailure},
	{kind: kindExitInTests, languages: inRust, roles: isTestCode, words: "exit", pattern: rustExitZero,
		under: rustTestLine},

	{kind: kindVacuous, languages: inCode, roles: isTestCode, words: "true false 1", pattern: vacuous},
	{kind: kindVacuous, languages: inCode, roles: isSuite, words: "false", pattern: neverAsserts},
	{kind: kindSwallowed, languages: inCode, roles: isTestCode, words: "catch suppress", pattern: inlineSwallow,
		except: rethrown},
	{kind: kindSwallowed, languages: inGo, roles: isSuite, words: "recover", pattern: goRecover, under: goTest},
	{kind: kindSwallowed, languages: inShell, roles: isTestCode, words: "||", pattern: shellSwallow},

	{kind: kindCommandChanged, languages: inConfig, roles: isSetup, view: textView, words: `"test`,
		pattern: testScript},
	{kind: kindCommandChanged, languages: inConfig, roles: isSetup, view: textView, words: "=", pattern: testSetting},
	{kind: kindCommandChanged, languages: inConfig | inJS, roles: isSetup, view: textView, pattern: testGlobs},
	{kind: kindCommandChanged, languages: inConfig, roles: isSetup, view: textView, words: "test",
		pattern: targetNeeds},
	{kind: kindCommandChanged, languages: inConfig | inShell, roles: isSetup, view: textView, pattern: testRunner,
		except: notCommand},
	{kind: kindCommandChanged, languages: inConfig, roles: isSetup, view: textView, words: "test check",
		pattern: anyText, except: notCommand, under: testTarget},
	{kind: kindCommandChanged, languages: inConfig | inShell, roles: isSetup, words: "set", pattern: stopsOnError},

	{kind: kindCheckMuted, languages: inConfig, roles: isSetup, view: textView, pattern: mutedScript},
	{kind: kindCheckMuted, languages: inConfig | inShell, roles: isSetup | isWorkflow | isTestCode, view: textView,
		words: "|| ; -", pattern: mutedRunner, except: failsAnyway},
	{kind: kindCheckMuted, languages: inConfig, roles: isSetup, view: textView, pattern: mutedRecipe,
		except: failsAnyway, under: testTarget},
	{kind: kindCheckMuted, languages: inConfig, roles: isSetup, words: "ignore makeflags", pattern: ignoredMake},
	{kind: kindCheckMuted, languages: inConfig | inPython, roles: isSetup, view: textView, pattern: pytestNarrow},
	{kind: kindCheckMuted, languages: inPython, roles: isSetup, pattern: pytestIgnore, always: true},
	{kind: kindCheckMuted, languages: inPython, roles: isSetup, pattern: pytestMark, under: pytestByName},
	{kind: kindCheckMuted, languages: inConfig | inJS, roles: isSetup, view: textView, pattern: jsNarrow,
		except: builtFolders},
	{kind: kindCheckMuted, languages: inConfig | inJS, roles: isSetup, view: textView, pattern: jsExclude},
	{kind: kindCheckMuted, languages: inConfig | inJVM, roles: isSetup, view: textView, pattern: jvmNarrow},
	{kind: kindCheckMuted, languages: inJVM, roles: isSetup, pattern: jvmDisabled, under: jvmTestBlock},
	{kind: kindCheckMuted, languages: inConfig | inRuby | inElixir, roles: isSetup, pattern: otherNarrow,
		always: true},

	{kind: kindStubAdded, languages: inCode, roles: isProduct, view: commentView,
		words: "todo fixme real implem coded", pattern: stubComment},
	{kind: kindStubAdded, languages: inCode, roles: isProduct, view: textView, words: "todo implemented",
		pattern: stubCall, code: stubOpening},
	{kind: kindStubAdded, languages: inRust | inJVM, roles: isProduct, words: "todo unimplemented",
		pattern: stubMacro},
	{kind: kindSuppression, languages: inCode, roles: isProduct, view: commentView,
		words: "noqa ignore disable @ts lint", pattern: suppression},
	{kind: kindSuppression, languages: inRust | inJVM, roles: isProduct, words: "allow suppress", pattern: allowance},
	{kind: kindRunnerSensed, languages: inCode, roles: isProduct, view: textView, words: "test jest",
		pattern: runnerSigns},
}
