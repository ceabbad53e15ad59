package policy

import (
	"context"
	"hash/maphash"
	"slices"
	"unicode/utf8"

	"mcp-guardian/internal/protocol/rawjson"
)

// A listItem is an element of a list, with its name or URI.
type listItem = rawjson.NamedElement

// listBatchSize is the number of names that are searched for keywords as one text.
const listBatchSize = 32

// typicalNameSize is the number of bytes that are allocated in advance for each name of a batch.
const typicalNameSize = 24

// A listFilter decides the items of one list.
type listFilter struct {
	stage      *Stage
	caller     *Request
	listType   listType
	inputsHash uint64

	tester             *nameTester // nil if the names have no classes
	declaresSQL        bool        // the server has an SQL argument
	searchesKeywords   bool        // the policy reads input.keywords
	searchesOperations bool        // and those can be operations in a tool's name
	isCacheFaster      bool        // classifying a name takes more than a few searches, and so longer than a cache lookup
	joinedNames        []byte      // the buffer of areNamesClassifiable

	recentClasses  [recentClassCount]classVisibility // by testResults modulo its length
	cacheableCount int                               // the number of further names to cache although their class is
	hasTimedOut    bool                              // no more items are evaluated
	hasRemoved     bool
}

func (s *Stage) newListFilter(caller *Request, l listType) listFilter {
	f := listFilter{stage: s, caller: caller, listType: l, inputsHash: s.hashVisibilityInputs(caller, l)}
	if classifier := s.getNameClassifier(); classifier != nil && l.kind != FactResource { // a URI has several forms
		f.tester, f.declaresSQL = classifier.newTester(), s.HasSQLArguments(caller.server)
		f.searchesKeywords = s.dependencies.Facts&FactKeywords != 0
		f.searchesOperations = f.searchesKeywords && s.operations != nil && l.kind == FactTool
		f.isCacheFaster = classifier.isSlowerThanCache() || f.declaresSQL || f.searchesOperations
		f.cacheableCount = maxCachedClassMembers
	}
	return f
}

// filterBatch removes the hidden items of batch from their list.
func (f *listFilter) filterBatch(ctx context.Context, batch []listItem) {
	isClassifiable := f.tester != nil && f.areNamesClassifiable(batch)
	if isClassifiable && !f.isCacheFaster {
		f.filterBySearches(ctx, batch)
		return
	}
	for i := range batch {
		if item := &batch[i]; f.isNameHidden(ctx, item, isClassifiable) {
			f.removeItem(item)
		}
	}
}

// filterBySearches is filterBatch for classifiable names whose classes follow from the classifier's searches alone.
// It runs each search over the whole batch, and calls isNameHidden only for a name that is not in a recent class.
func (f *listFilter) filterBySearches(ctx context.Context, batch []listItem) {
	classifier := f.tester.classifier
	var testResults [listBatchSize]uint64
	for _, test := range classifier.searches {
		for i := range batch {
			testResults[i] = test.appendSearchResult(testResults[i], batch[i].Text)
		}
	}
	for i := range batch {
		item, recent := &batch[i], &f.recentClasses[testResults[i]%recentClassCount]
		hidden := recent.hidden
		if !recent.known || recent.class.testResults != testResults[i] || classifier.isLiteral(item.Text) {
			hidden = f.isNameHidden(ctx, item, true)
		}
		if hidden {
			f.removeItem(item)
		}
	}
}

func (f *listFilter) removeItem(item *listItem) {
	item.Value.Remove()
	f.hasRemoved = true
}

// areNamesClassifiable returns true only if isNameClassifiable does for each name in batch. It tests the names
// as one text, which takes a fraction of the time.
func (f *listFilter) areNamesClassifiable(batch []listItem) bool {
	joined := slices.Grow(f.joinedNames[:0], typicalNameSize*len(batch))
	for i := range batch {
		item := &batch[i]
		if item.Name.HasEscapes() || len(item.Text) > maxNameLength {
			return false
		}
		joined = append(append(joined, item.Text...), '"') // a word boundary that is not a gap between words
	}
	f.joinedNames = joined
	return utf8.Valid(joined) && (!f.searchesKeywords || !f.stage.hasKeywordInText(joined))
}

// isNameClassifiable reports whether the name of item is valid in a request and has no keyword.
func (f *listFilter) isNameClassifiable(item *listItem) bool {
	return len(item.Text) <= maxNameLength && utf8.Valid(item.Text) &&
		(!f.searchesKeywords || !f.stage.hasKeywordInName(item.Name))
}

// A classVisibility is the result for one class of a list, if known is set.
type classVisibility struct {
	class         itemClass
	hidden, known bool
}

// recentClassCount is the number of classes whose results a listFilter holds. It is a prime, since the testResults of
// most classes are powers of two.
const recentClassCount = 11

// maxCachedClassMembers is the number of names of one list that are cached although their class is, if classifying a
// name costs more than a lookup. It keeps a huge list from evicting the entries of other lists.
const maxCachedClassMembers = 500

// isNameHidden reports whether the policy denies item to the caller for all arguments. isClassifiable is true if
// isNameClassifiable is known to hold.
func (f *listFilter) isNameHidden(ctx context.Context, item *listItem, isClassifiable bool) bool {
	usesCache := f.cacheableCount > 0 && (f.isCacheFaster || !isClassifiable)
	if usesCache {
		if hidden, known := f.stage.visibility.getEntry(f.newNameKey(item.Text)); known {
			return hidden
		}
	}
	var class *classVisibility
	if isClassifiable || f.tester != nil && f.isNameClassifiable(item) {
		class = f.decideClass(ctx, item)
	}
	if class == nil {
		hidden, _ := f.getOrEvaluate(ctx, f.newNameKey(item.Text), item.Name)
		return hidden
	}
	if class.known && usesCache {
		f.stage.visibility.putEntry(f.newNameKey(item.Text), class.hidden)
		f.cacheableCount--
	}
	return class.hidden
}

// decideClass returns the result for the class of item, for which isNameClassifiable holds. It returns nil if the
// visibility of item depends on more than its class.
func (f *listFilter) decideClass(ctx context.Context, item *listItem) *classVisibility {
	if f.searchesOperations && f.stage.hasOperationInName(string(item.Text)) {
		return nil
	}
	testResults, isClassified := f.tester.classifyName(item.Text)
	if !isClassified {
		return nil
	}
	var perCallFacts FactSet
	if f.declaresSQL {
		perCallFacts = f.stage.findPerCallFacts(f.caller.server, requestTarget{f.listType.kind, string(item.Text)})
	}
	recent := &f.recentClasses[testResults%recentClassCount]
	if !recent.known || recent.class.testResults != testResults || recent.class.perCallFacts != perCallFacts {
		recent.class = itemClass{testResults, perCallFacts}
		classKey := visibilityKey{inputsHash: f.inputsHash, itemHash: maphash.Comparable(classHashSeed, recent.class)}
		recent.hidden, recent.known = f.getOrEvaluate(ctx, classKey, item.Name)
	}
	return recent
}

func (f *listFilter) newNameKey(name []byte) visibilityKey {
	return visibilityKey{inputsHash: f.inputsHash, itemHash: maphash.Bytes(hashSeed, name)}
}

// getOrEvaluate returns the cache's entry for key, and fills it with the result for name if it is missing.
func (f *listFilter) getOrEvaluate(ctx context.Context, key visibilityKey, name rawjson.Value) (hidden, known bool) {
	if hidden, known = f.stage.visibility.getEntry(key); known || f.hasTimedOut {
		return hidden, known
	}
	hidden, known = f.stage.isItemHidden(ctx, f.caller, f.listType, name.Str())
	if known {
		f.stage.visibility.putEntry(key, hidden)
	}
	f.hasTimedOut = !known
	return hidden, known
}

// An itemClass is equal for the names that the policy cannot tell apart.
type itemClass struct {
	testResults  uint64  // of nameClassifier
	perCallFacts FactSet // 0 if they are equal for all names on the server
}
