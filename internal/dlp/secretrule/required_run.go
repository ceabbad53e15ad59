package secretrule

import (
	"regexp/syntax"
	"unicode/utf8"
)

// A requiredRun is the longest repetition of a character class that every match of an expression contains. Testing
// for it is many times faster than package regexp. The zero value accepts every text.
type requiredRun struct {
	minLength int
	isMember  [1 << 8]bool // by byte
}

// findRequiredRun returns the requiredRun of re.
func findRequiredRun(re *syntax.Regexp) (run requiredRun) {
	switch {
	case re.Op == syntax.OpConcat || re.Op == syntax.OpCapture:
		for _, part := range re.Sub {
			if other := findRequiredRun(part); other.minLength > run.minLength {
				run = other
			}
		}
	case re.Op == syntax.OpRepeat && re.Sub[0].Op == syntax.OpCharClass:
		run.minLength = re.Min
		for bounds := re.Sub[0].Rune; len(bounds) > 0; bounds = bounds[2:] {
			first, last := min(bounds[0], utf8.RuneSelf), bounds[1]
			if last >= utf8.RuneSelf {
				last = 0xFF
			}
			for b := first; b <= last; b++ {
				run.isMember[b] = true
			}
		}
	}
	return run
}

// occursIn reports whether text has minLength consecutive members.
func (r *requiredRun) occursIn(text []byte) bool {
	for start, verified := 0, 0; start+r.minLength <= len(text); {
		i := start + r.minLength
		for i > verified && r.isMember[text[i-1]] {
			i--
		}
		if i == verified {
			return true
		}
		start, verified = i, start+r.minLength
	}
	return false
}
