package config

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"
)

// ParseDuration is time.ParseDuration, and also reads days, as in 90d.
func ParseDuration(text string) (time.Duration, error) {
	days, ok := strings.CutSuffix(text, "d")
	if !ok || strings.ContainsFunc(days, unicode.IsLetter) {
		return time.ParseDuration(text)
	}
	const maxHours = math.MaxInt64 / 24 // the result is clamped to about 292 years
	hours, err := time.ParseDuration(days + "h")
	return max(-maxHours, min(hours, maxHours)) * 24, err
}

// FormatDuration formats d in the largest exact unit: 1m and 2d, not 1m0s and 48h0m0s.
func FormatDuration(d time.Duration) string {
	switch {
	case d%(24*time.Hour) == 0:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	}
	return d.String()
}
