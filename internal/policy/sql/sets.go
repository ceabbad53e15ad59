package sql

import (
	"math"
	"slices"
	"strings"
)

// A nameSet is a constant set of names.
type nameSet map[string]bool

func newSet(words string) nameSet {
	s := nameSet{}
	for word := range strings.FieldsSeq(words) {
		s[word] = true
	}
	return s
}

// A factSet is a set that is built for one request. Most have a few items, for which a map costs more than a linear
// search. The zero value is empty.
type factSet[T comparable] struct {
	items []T        // in any order
	index map[T]bool // nil up to maxLinearSearchSize items
}

const (
	initialSetCapacity  = 4
	maxLinearSearchSize = 16
)

func (s *factSet[T]) hasItem(item T) bool {
	if s.index != nil {
		return s.index[item]
	}
	return slices.Contains(s.items, item)
}

func (s *factSet[T]) addItem(item T) { s.addItemWithin(item, math.MaxInt) }

// addItemWithin adds item, unless it is new and s has maxCount items. It reports whether s now has item.
func (s *factSet[T]) addItemWithin(item T, maxCount int) bool {
	switch {
	case s.hasItem(item):
		return true
	case len(s.items) >= maxCount:
		return false
	case s.items == nil:
		s.items = make([]T, 0, initialSetCapacity)
	case len(s.items) == maxLinearSearchSize:
		s.index = make(map[T]bool, 4*maxLinearSearchSize)
		for _, existing := range s.items {
			s.index[existing] = true
		}
	}
	s.items = append(s.items, item)
	if s.index != nil {
		s.index[item] = true
	}
	return true
}
