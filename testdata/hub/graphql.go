package main

// Enough GraphQL for gh, which refuses an answer with a field that it did not ask for.

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type object = map[string]any

// A resolver is a field whose value depends on its arguments. It may give an error.
type resolver = func(args object) any

type field struct {
	alias, name string
	args        object
	onType      string // of "... on Type {}"
	spread      string // of "...fragment"
	inner       []field
}

type query struct {
	tokens    []string
	variables object
	fragments map[string][]field
	errors    []object
}

var tokenPattern = regexp.MustCompile(`"[^"]*"|\.\.\.|\$?\w+|[{}():]`)

// execute answers a query from root. A field that root lacks is null, so other releases of gh work too.
func execute(root object, text string, variables object) object {
	q := &query{tokens: tokenPattern.FindAllString(text, -1), variables: variables, fragments: map[string][]field{}}
	var operation []field
	for len(q.tokens) > 0 {
		heading := q.takeThrough("{")
		if heading[0] == "fragment" {
			q.fragments[heading[1]] = q.selection()
		} else {
			operation = q.selection()
		}
	}
	answer := object{"data": q.pick(root, operation)}
	if q.errors != nil {
		answer["errors"] = q.errors
	}
	return answer
}

func (q *query) takeThrough(last string) []string {
	end := slices.Index(q.tokens, last) + 1
	taken := q.tokens[:end]
	q.tokens = q.tokens[end:]
	return taken
}

func (q *query) next() string { return q.takeThrough(q.tokens[0])[0] }

func (q *query) accept(token string) bool { return q.tokens[0] == token && q.next() == token }

// selection reads fields, up to and including the closing brace.
func (q *query) selection() (fields []field) {
	for !q.accept("}") {
		f := field{name: q.next(), args: object{}}
		f.alias = f.name
		switch {
		case f.name == "..." && q.accept("on"):
			f.onType = q.next()
		case f.name == "...":
			f.spread = q.next()
		case q.accept(":"):
			f.name = q.next()
		}
		if q.accept("(") {
			words := q.takeThrough(")")
			for i, word := range words {
				if word == ":" {
					f.args[words[i-1]] = q.value(words[i+1])
				}
			}
		}
		if q.accept("{") {
			f.inner = q.selection()
		}
		fields = append(fields, f)
	}
	return fields
}

func (q *query) value(token string) any {
	if name, isVariable := strings.CutPrefix(token, "$"); isVariable {
		return q.variables[name]
	}
	return strings.Trim(token, `"`)
}

// pick cuts a value down to the fields that were selected.
func (q *query) pick(value any, fields []field) any {
	switch v := value.(type) {
	case error:
		q.errors = append(q.errors, object{"message": v.Error()})
		return nil
	case []object:
		picked := []any{}
		for _, element := range v {
			picked = append(picked, q.pick(element, fields))
		}
		return picked
	case object:
		picked := object{}
		q.pickInto(picked, v, fields)
		return picked
	}
	return value
}

func (q *query) pickInto(picked, from object, fields []field) {
	for _, f := range fields {
		switch {
		case f.spread != "":
			q.pickInto(picked, from, q.fragments[f.spread])
		case f.onType == "":
			value := from[f.name]
			if resolve, ok := value.(resolver); ok {
				value = resolve(f.args)
			}
			picked[f.alias] = q.pick(value, f.inner)
		case from["__typename"] == nil || from["__typename"] == f.onType:
			q.pickInto(picked, from, f.inner)
		}
	}
}

// pageSize is the most that GitHub gives at once.
const pageSize = 100

// connection serves nodes a page at a time.
func connection(nodes []object) resolver {
	return func(args object) any {
		cursor, _ := args["after"].(string)
		start, _ := strconv.Atoi(cursor)
		end := min(start+pageSize, len(nodes))
		return object{
			"nodes":      nodes[start:end],
			"totalCount": len(nodes),
			"pageInfo":   object{"hasNextPage": end < len(nodes), "endCursor": strconv.Itoa(end)},
		}
	}
}
