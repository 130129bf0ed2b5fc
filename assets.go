package main

// The prompts and templates that are built into the binary.

import (
	"embed"
	"strings"
)

//go:embed prompts assets
var files embed.FS

func embedded(name string) string {
	data, _ := files.ReadFile("assets/" + name)
	return string(data)
}

// builtIn gives a prompt, or nothing if there is none of that name.
func builtIn(name string) string {
	data, _ := files.ReadFile("prompts/" + name + ".md")
	return string(data)
}

const (
	templateIfPattern    = `(?s)\{\{#if (\w+)\}\}(.*?)\{\{/if\}\}`
	templateIfNotPattern = `(?s)\{\{#ifnot (\w+)\}\}(.*?)\{\{/ifnot\}\}`
)

// fill fills a template. The values go in last and in one pass, so that a
// {{name}} in one of them stays text.
func fill(template string, values map[string]string) string {
	template = keepBlocks(template, templateIfPattern, func(name string) bool { return values[name] != "" })
	template = keepBlocks(template, templateIfNotPattern, func(name string) bool { return values[name] == "" })
	var pairs []string
	for name, value := range values {
		pairs = append(pairs, "{{"+name+"}}", value)
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

// keepBlocks replaces each block by its body if its name passes, and else drops it.
func keepBlocks(template, pattern string, passes func(name string) bool) string {
	return re(pattern).ReplaceAllStringFunc(template, func(block string) string {
		match := re(pattern).FindStringSubmatch(block)
		if passes(match[1]) {
			return match[2]
		}
		return ""
	})
}
