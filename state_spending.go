package main

import (
	"cmp"
	"fmt"
	"math"
)

// What calls of an agent use: dollars and tokens.

// tokens counts what a model read and wrote. Input leaves out the cached ones.
type tokens struct {
	Input  int `json:"input"`
	Output int `json:"output"`
	Cached int `json:"cached"`
}

func (t tokens) plus(more tokens) tokens {
	return tokens{Input: t.Input + more.Input, Output: t.Output + more.Output, Cached: t.Cached + more.Cached}
}

func (t tokens) String() string {
	if t == (tokens{}) {
		return ""
	}
	return fmt.Sprintf("%s tokens in, %s out, %s cached", rounded(t.Input), rounded(t.Output), rounded(t.Cached))
}

// rounded gives a large count as 72k or 3.1M, which can be read at a glance.
func rounded(n int) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%.1fM", float64(n)/1e6)
	case n >= 1e4:
		return fmt.Sprint(n/1e3, "k")
	}
	return fmt.Sprint(n)
}

// plus adds costs, either of which may be unknown.
func plus(a, b *float64) *float64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := math.Round((*a+*b)*1e9) / 1e9
	return &sum
}

// spending is what calls of an agent have used.
type spending struct {
	cost   *float64
	tokens tokens
}

func (s *spending) add(more spending) {
	s.cost = plus(s.cost, more.cost)
	s.tokens = s.tokens.plus(more.tokens)
}

func (s spending) String() string { return joinNonEmpty(", ", dollars(s.cost), s.tokens.String()) }

// exceeds is the reason to stop if -max-cost or -max-tokens has been reached.
func (s spending) exceeds(opts budgetOptions) outcome {
	if opts.maxCost > 0 && s.cost != nil && *s.cost >= opts.maxCost {
		return because(reasonMaxCost, "%s is spent", dollars(s.cost))
	}
	if used := s.tokens.Input + s.tokens.Output; opts.maxTokens > 0 && used >= opts.maxTokens {
		return because(reasonMaxTokens, "%d tokens are used", used)
	}
	return outcome{}
}
