package main

// Reading from a limit's message when it ends.

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

const (
	// As in "usage limit reached|1798201358".
	resetUnix = `\|(\d{10})\b`

	// As in "try again in 2 hours 5 minutes".
	resetDelay = `(?i)(?:again|retry|resets?) (?:in|after) ((?:[\d.]+ ?(?:ms|[dhms])[a-z]*,? ?(?:and )?)+)`
	delayPart  = `([\d.]+) ?(ms|[dhms])`

	// As in "resets Dec 28, 9:42pm (UTC)". The day and the zone may be left out.
	resetDay   = `(?:([a-z]{3})[a-z]* (\d+)\w*,? (?:\d{4},? )?(?:at )?)?`
	resetClock = `(?i)(?:again at|resets?(?: at)?) ` + resetDay + `(\d+)(:\d\d)?\W?([ap]m)(?: \((.+?)\))?`
)

var delayUnits = map[string]time.Duration{
	"d":  24 * time.Hour,
	"h":  time.Hour,
	"m":  time.Minute,
	"s":  time.Second,
	"ms": time.Millisecond,
}

// statedReset gives the time that text states, or the zero time. A time with no
// zone is taken to be in that of now.
func statedReset(text string, now time.Time) time.Time {
	if m := re(resetUnix).FindStringSubmatch(text); m != nil {
		seconds, _ := strconv.ParseInt(m[1], 10, 64)
		return time.Unix(seconds, 0)
	}
	if m := re(resetDelay).FindStringSubmatch(text); m != nil {
		return now.Add(parseDelay(m[1])).Local()
	}
	m := re(resetClock).FindStringSubmatch(text)
	if m == nil {
		return time.Time{}
	}
	day := strings.TrimSpace(m[1] + " " + m[2])
	clock := m[3] + cmp.Or(m[4], ":00") + strings.ToUpper(m[5])
	if zone, err := time.LoadLocation(m[6]); m[6] != "" && err == nil {
		now = now.In(zone)
	}
	return nextTime(day, clock, now).Local()
}

func parseDelay(text string) time.Duration {
	var delay time.Duration
	for _, part := range re(delayPart).FindAllStringSubmatch(strings.ToLower(text), -1) {
		n, _ := strconv.ParseFloat(part[1], 64)
		delay += time.Duration(n * float64(delayUnits[part[2]]))
	}
	return delay
}

// nextTime finds the next "3:04PM", on a day such as "Jan 2" if one is given.
func nextTime(day, clock string, now time.Time) time.Time {
	stated := now.Format("2006 ") + cmp.Or(day, now.Format("Jan 2")) + " " + clock
	at, err := time.ParseInLocation("2006 Jan 2 3:04PM", stated, now.Location())
	switch {
	case err != nil:
		return time.Time{}
	case now.Sub(at) < 10*time.Minute:
		// A time that is just past does not mean tomorrow: its seconds were cut off, or the clocks differ.
		return at
	case day == "":
		return at.AddDate(0, 0, 1)
	case now.Month() == time.December && at.Month() == time.January:
		return at.AddDate(1, 0, 0)
	}
	return at
}
