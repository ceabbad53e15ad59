package config

import (
	"errors"
	"fmt"
	"slices"
)

// Pos is a position in a YAML file. In a struct that embeds it, the decoder stores the line of the section and of
// each of its keys.
type Pos struct {
	File string
	Line int
	keys map[string]int
}

// At returns the position of key, or p if key is absent.
func (p Pos) At(key string) Pos {
	if line, ok := p.keys[key]; ok {
		return Pos{File: p.File, Line: line}
	}
	return p
}

// Has reports whether key is present in the file.
func (p Pos) Has(key string) bool { return p.keys[key] != 0 }

// Errorf returns an *Error at p.
func (p Pos) Errorf(format string, args ...any) error {
	return &Error{File: p.File, Line: p.Line, Message: fmt.Sprintf(format, args...)}
}

// wrapError converts err to an *Error at p, unless it is nil or already has a position.
func (p Pos) wrapError(err error) error {
	if _, hasPosition := errors.AsType[*Error](err); hasPosition || err == nil {
		return err
	}
	return p.Errorf("%v", err)
}

// An Error is an error at a line of a user-written file.
type Error struct {
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.File == CommandLine {
		return e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// maxErrors bounds the errors that one run reports.
const maxErrors = 100

// An ErrorList collects the errors of a file, so that one run reports them all.
type ErrorList struct {
	distinct  []error
	count     int // with duplicates and those past maxErrors
	truncated bool
}

// Add records err, unless it is nil. An error that aliases repeat is reported once.
func (l *ErrorList) Add(err error) {
	if err == nil {
		return
	}
	l.count++
	isDuplicate := func(other error) bool { return other.Error() == err.Error() }
	switch {
	case l.truncated || slices.ContainsFunc(l.distinct, isDuplicate):
	case len(l.distinct) == maxErrors:
		l.truncated = true
	default:
		l.distinct = append(l.distinct, err)
	}
}

// Join returns the errors in the order of their lines, one on each line of the message, or nil.
func (l *ErrorList) Join() error {
	sorted := slices.SortedStableFunc(slices.Values(l.distinct), func(a, b error) int { return getLine(a) - getLine(b) })
	if l.truncated {
		sorted = append(sorted, fmt.Errorf("only the first %d errors are shown", maxErrors))
	}
	return errors.Join(sorted...)
}

func getLine(err error) int {
	if located, ok := errors.AsType[*Error](err); ok {
		return located.Line
	}
	return 0
}
