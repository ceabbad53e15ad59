package query

import (
	"fmt"
	"strings"
	"time"

	"mcp-guardian/internal/config"
)

// parseTimeRange parses the keys since, until and tz. The default time zone is UTC, as in records.
func parseTimeRange(values map[string][]string, now time.Time) (since, until time.Time, err error) {
	zone, err := parseTimeZone(values["tz"])
	if err != nil {
		return since, until, err
	}
	if since, err = parseTime("since", values["since"], now.In(zone)); err != nil {
		return since, until, err
	}
	if until, err = parseTime("until", values["until"], now.In(zone)); err == nil && !until.IsZero() && !since.Before(until) {
		err = fmt.Errorf("since (%s) is not before until (%s)", since.Format(time.RFC3339), until.Format(time.RFC3339))
	}
	return since, until, err
}

func parseTimeZone(values []string) (*time.Location, error) {
	if len(values) == 0 {
		return time.UTC, nil
	}
	name := strings.TrimSpace(values[len(values)-1])
	if strings.EqualFold(name, "local") {
		return time.Local, nil
	}
	if t, err := time.Parse("Z07:00", name); err == nil {
		_, offset := t.Zone()
		return time.FixedZone(name, offset), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("tz: %q is not local, an offset such as +08:00, or a zone that this system knows", name)
	}
	return zone, nil
}

// parseTime parses the last of values as an age, the start of today or yesterday, or a timestamp, in the zone of now.
func parseTime(key string, values []string, now time.Time) (time.Time, error) {
	if len(values) == 0 {
		return time.Time{}, nil
	}
	text := strings.TrimSpace(values[len(values)-1])
	year, month, day := now.Date()
	switch strings.ToLower(text) {
	case "today":
		return time.Date(year, month, day, 0, 0, 0, 0, now.Location()), nil
	case "yesterday":
		return time.Date(year, month, day-1, 0, 0, 0, 0, now.Location()), nil
	}
	if age, err := config.ParseDuration(strings.ToLower(text)); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s: %q is neither an age, such as 30m, 2h or 7d, nor a time, "+
		"such as yesterday, 2027-01-02 or 2027-01-02T15:04:05Z", key, text)
}
