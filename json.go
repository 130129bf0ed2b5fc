package main

// JSON: errors that people can act on, objects that keep their order, and values of no fixed shape.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// parseJSON is json.Unmarshal with the file, the line and a hint in its errors.
func parseJSON[T any](name, text string, into *T) error {
	err := json.Unmarshal([]byte(text), into)
	var syntax *json.SyntaxError
	var wrong *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		const hint = "JSON allows no comments, trailing commas, curly quotes or text around it"
		return fmt.Errorf("%s: line %d: %v\nhint: %s", name, lineAt(text, int(syntax.Offset)-1), err, hint)
	case errors.As(err, &wrong):
		return fmt.Errorf("%s: line %d: %s cannot be a JSON %s\nhint: the manual gives this file's shape",
			name, lineAt(text, int(wrong.Offset)), cmp.Or(wrong.Field, "the whole"), wrong.Value)
	}
	return err
}

func readJSON[T any](path string, into *T) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	return parseJSON(relative(path), text, into)
}

// encode gives JSON and a newline, on one line or indented.
func encode[T any](value T, indent string) []byte {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	enc.Encode(value)
	return buf.Bytes()
}

// jsonString quotes text as JSON does, which suits TOML too.
func jsonString(text string) string { return strings.TrimSpace(string(encode(text, ""))) }

// A nullable is a string that JSON has as null when it is empty.
type nullable string

func (s nullable) MarshalJSON() ([]byte, error) {
	if s == "" {
		return []byte("null"), nil
	}
	return []byte(jsonString(string(s))), nil
}

// An object is a JSON object that keeps its keys' order, known or not.
type object []member

type member struct {
	key   string
	value json.RawMessage
}

func field[T any](key string, value T) member { return member{key, encode(value, "")} }

func readObject(path string) (object, error) {
	var whole json.RawMessage
	if err := readJSON(path, &whole); err != nil {
		return nil, err
	}
	o, err := parseObject(whole)
	if err != nil {
		return nil, fmt.Errorf("%s %w", relative(path), err)
	}
	return o, nil
}

func parseObject(data []byte) (object, error) {
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, _ := dec.Token(); open != json.Delim('{') {
		return nil, errors.New("is not a JSON object")
	}
	var o object
	for dec.More() {
		key, err := dec.Token()
		var value json.RawMessage
		if err := cmp.Or(err, dec.Decode(&value)); err != nil {
			return nil, err
		}
		o = append(o, member{fmt.Sprint(key), value})
	}
	return o, nil
}

// with replaces the members that o has, and adds the others at its end.
func (o object) with(changes ...member) object {
	for _, change := range changes {
		if i := slices.IndexFunc(o, func(m member) bool { return m.key == change.key }); i >= 0 {
			o[i] = change
		} else {
			o = append(o, change)
		}
	}
	return o
}

func (o object) without(key string) object {
	return keepIf(o, func(m member) bool { return m.key != key })
}

func (o object) MarshalJSON() ([]byte, error) {
	var members [][]byte
	for _, m := range o {
		members = append(members, fmt.Appendf(nil, "%s:%s", encode(m.key, ""), m.value))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))), nil
}

// fields gives a JSON object's members by names without case, dashes or underscores.
func fields(value any) map[string]any {
	object, _ := value.(map[string]any)
	folded := make(map[string]any, len(object))
	for _, key := range slices.Sorted(maps.Keys(object)) {
		folded[fold(key)] = object[key]
	}
	return folded
}

var wordSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold gives one spelling for userStories, user_stories and "User Stories".
func fold(word string) string { return wordSeparators.Replace(strings.ToLower(word)) }

// scalar gives a string, number or truth value as one line of text.
func scalar(value any) string {
	switch v := value.(type) {
	case string:
		return oneLine(v)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case bool:
		return strconv.FormatBool(v)
	}
	return ""
}

// asList takes a value that is no list for a list of one.
func asList(value any) []any {
	if list, ok := value.([]any); ok {
		return list
	}
	return []any{value}
}

// firstScalar gives the text of the first of the keys that has any.
func firstScalar(f map[string]any, keys []string) string {
	for _, key := range keys {
		if text := scalar(f[key]); text != "" {
			return text
		}
	}
	return ""
}

// texts gives a value, or each value in a list, as text. It fails on anything
// deeper, and on a NUL, which no argument or variable can hold.
func texts(value any) (list []string, ok bool) {
	for _, element := range asList(value) {
		text, isText := element.(string)
		if !isText {
			text = scalar(element)
		}
		if !isText && text == "" || strings.Contains(text, "\x00") {
			return nil, false
		}
		list = append(list, text)
	}
	return list, true
}
