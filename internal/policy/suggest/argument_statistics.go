package suggest

import (
	"slices"
	"strings"
)

// argumentStatistics aggregates one argument over the calls of a group.
type argumentStatistics struct {
	valueCalls                   int
	values                       map[argumentValue]int
	valueOrder                   []argumentValue // the keys of values, the oldest first
	untrackedCount               int             // of the values that did not fit in values or were evicted
	absolutePaths, relativePaths pathTree
}

// A pathTree counts the paths that an argument held.
type pathTree struct {
	callCount, nodeCount int
	root                 directory
}

// A directory is a node of a pathTree.
type directory struct {
	count, endCount int // of the paths at or below it, and of those that end at it
	children        map[string]*directory
	childOrder      []string // the keys of children, the oldest first
	untrackedCount  int      // of the paths below it whose next segment did not fit in children or was evicted
}

// addArgument counts a in s.
func (l *policyLearner) addArgument(s *argumentStatistics, a *argument) {
	if a.values != nil {
		s.valueCalls++
	}
	for _, v := range a.values {
		l.addValue(s, v)
	}
	l.addPaths(&s.absolutePaths, a.absolutePaths)
	l.addPaths(&s.relativePaths, a.relativePaths)
}

func (l *policyLearner) addValue(s *argumentStatistics, v argumentValue) {
	if s.values[v] == 0 {
		if len(s.values) == maxTrackedItems {
			isEvictable := func(count int) bool { return l.isEvictable(count, s.valueCalls) }
			count, isEvicted := evictOldest(s.values, &s.valueOrder, isEvictable)
			if !isEvicted {
				s.untrackedCount++
				return
			}
			s.untrackedCount += count
			l.entryCount--
		}
		v.text = strings.Clone(v.text)
		s.valueOrder = append(s.valueOrder, v)
		l.entryCount++
	}
	s.values[v]++
}

// isEvictable reports whether an item with count of the total calls so far may be replaced by a new one, which could be
// frequent. A set with maxTrackedItems rare items is complete only at 100 times as many calls.
func (l *policyLearner) isEvictable(count, total int) bool {
	return l.isRare(count, max(total, 100*maxTrackedItems))
}

// evictOldest removes from items and from order the first key whose value satisfies isEvictable, and returns that
// value. It returns false if there is none.
func evictOldest[K comparable, V any](items map[K]V, order *[]K, isEvictable func(V) bool) (evicted V, _ bool) {
	index := slices.IndexFunc(*order, func(key K) bool { return isEvictable(items[key]) })
	if index < 0 {
		return evicted, false
	}
	evicted = items[(*order)[index]]
	delete(items, (*order)[index])
	*order = slices.Delete(*order, index, index+1)
	return evicted, true
}

// addPaths counts the paths of one call, each given by its segments.
func (l *policyLearner) addPaths(tree *pathTree, paths [][]string) {
	if paths != nil {
		tree.callCount++
	}
	previousNodeCount := tree.nodeCount
	for _, segments := range paths {
		l.addPath(tree, segments)
	}
	l.entryCount += tree.nodeCount - previousNodeCount
}

func (l *policyLearner) addPath(tree *pathTree, segments []string) {
	node := &tree.root
	for depth, segment := range segments {
		node.count++
		if node.children[segment] == nil {
			if len(node.children) == maxTrackedItems {
				l.evictChild(tree, node)
			}
			if len(node.children) == maxTrackedItems || depth >= 2 && tree.nodeCount >= maxDirectoryNodes {
				node.untrackedCount++
				return
			}
			node.addChild(strings.Clone(segment))
			tree.nodeCount++
		}
		node = node.children[segment]
	}
	node.count++
	node.endCount++
}

// evictChild removes the oldest evictable child of node, if it has one.
func (l *policyLearner) evictChild(tree *pathTree, node *directory) {
	isEvictable := func(child *directory) bool { return l.isEvictable(child.count, node.count) }
	if child, isEvicted := evictOldest(node.children, &node.childOrder, isEvictable); isEvicted {
		node.untrackedCount += child.count
		tree.nodeCount -= child.countNodes()
	}
}

func (d *directory) addChild(name string) {
	if d.children == nil {
		d.children = map[string]*directory{}
	}
	d.children[name], d.childOrder = &directory{}, append(d.childOrder, name)
}

// countNodes returns the number of nodes at or below d.
func (d *directory) countNodes() int {
	count := 1
	for _, child := range d.children {
		count += child.countNodes()
	}
	return count
}
