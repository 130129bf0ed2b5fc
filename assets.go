package main

// The prompts and templates that are built into the binary.

import (
	"embed"
	"strings"
)

//go:embed prompts assets
var embeddedFiles embed.FS

func embedded(name string) string {
	data, _ := embeddedFiles.ReadFile("assets/" + name)
	return string(data)
}

// builtIn gives a prompt, or nothing if there is none of that name.
func builtIn(name string) string {
	data, _ := embeddedFiles.ReadFile("prompts/" + name + ".md")
	return string(data)
}

// fill fills a template. The values go in last and in one pass, so that a
// {{name}} in one of them stays text.
func fill(template string, values map[string]string) string {
	for _, tag := range []string{"if", "ifnot"} {
		block := re(`(?s)\{\{#` + tag + ` (\w+)\}\}(.*?)\{\{/` + tag + `\}\}`)
		template = block.ReplaceAllStringFunc(template, func(text string) string {
			m := block.FindStringSubmatch(text)
			if isSet := values[m[1]] != ""; isSet == (tag == "if") {
				return m[2]
			}
			return ""
		})
	}

	var pairs []string
	for name, value := range values {
		pairs = append(pairs, "{{"+name+"}}", value)
	}
	return strings.NewReplacer(pairs...).Replace(template)
}
