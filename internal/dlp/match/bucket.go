package match

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"slices"
	"unicode/utf8"
)

// byteFrequencies approximates the share of each byte in prose and source code. It affects only speed.
var byteFrequencies = func() (frequencies [1 << 8]float64) {
	const lettersByFrequency, commonPunctuation = "etarinoslcdpumfhgbyvxkwjqz", `\_.,"(/`
	for b := range rune(len(frequencies)) {
		switch {
		case b < ' ' || b >= utf8.RuneSelf:
			frequencies[b] = 0.0002
		case b == ' ':
			frequencies[b] = 0.12
		case IsDigit(b):
			frequencies[b] = 0.008
		default:
			frequencies[b] = 0.003
		}
	}
	for _, b := range commonPunctuation {
		frequencies[b] = 0.015
	}
	for rank, letter := range lettersByFrequency {
		frequencies[letter] = 0.06 * math.Pow(0.87, float64(rank))
		frequencies[letter-'a'+'A'] = frequencies[letter] / 4
	}
	return frequencies
}()

// A foldedSet has a bit for each result of foldByte.
type foldedSet [2]uint64

func newFoldedSet(s byteSet) foldedSet {
	return foldedSet{s[0] | s[2], s[1] | s[3]}
}

func (s foldedSet) union(t foldedSet) foldedSet { return foldedSet{s[0] | t[0], s[1] | t[1]} }

func (s foldedSet) subtract(t foldedSet) foldedSet { return foldedSet{s[0] &^ t[0], s[1] &^ t[1]} }

func (s foldedSet) all() iter.Seq[int] { return byteSet{s[0], s[1]}.all() }

// foldedFrequencies is byteFrequencies by the result of foldByte.
var foldedFrequencies = func() (frequencies [1 << 7]float64) {
	for b, frequency := range byteFrequencies {
		frequencies[foldByte(byte(b))] += frequency
	}
	return frequencies
}()

func (s foldedSet) sumFrequencies() (sum float64) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			sum += foldedFrequencies[64*i+bits.TrailingZeros64(word)]
		}
	}
	return sum
}

// A pairSet holds the pairs of bytes that a bucket accepts in one lane.
type pairSet struct {
	seconds       [1 << 8]foldedSet // by first byte
	allSeconds    foldedSet         // their union
	commonSeconds foldedSet         // those that were added for every first byte

	frequency        float64 // of all its pairs
	secondsFrequency float64 // of allSeconds
}

// estimateFrequencyWith returns s.frequency as it would be after addPairs.
func (s *pairSet) estimateFrequencyWith(firsts byteSet, seconds foldedSet) float64 {
	sum := s.frequency
	if seconds.subtract(s.commonSeconds) == (foldedSet{}) {
		return sum
	}
	var added foldedSet
	var addedFrequency float64
	for first := range firsts.all() {
		if missing := seconds.subtract(s.seconds[first]); missing != added {
			added, addedFrequency = missing, missing.sumFrequencies()
		}
		sum += byteFrequencies[first] * addedFrequency
	}
	return sum
}

func (s *pairSet) addPairs(firsts byteSet, seconds foldedSet) {
	s.frequency, s.allSeconds = s.estimateFrequencyWith(firsts, seconds), s.allSeconds.union(seconds)
	s.secondsFrequency = s.allSeconds.sumFrequencies()
	if firsts == newFullByteSet() {
		s.commonSeconds = s.commonSeconds.union(seconds)
	}
	for first := range firsts.all() {
		s.seconds[first] = s.seconds[first].union(seconds)
	}
}

// A bucket accepts the bytes whose pair in each lane is that of one of its prefixes.
type bucket struct {
	lanes       [lanes]pairSet
	probability float64 // that it accepts a position of ordinary text
}

// estimateProbabilityWith returns b.probability as it would be with prefix, or any value from limit on if that is
// reached. Two adjacent lanes share a byte, whose frequency must count once.
func (b *bucket) estimateProbabilityWith(prefix *triggerPrefix, limit float64) float64 {
	product := 1.0
	for lane := lanes - 1; lane >= 0; lane-- {
		pairs, seconds := &b.lanes[lane], newFoldedSet(prefix[lane+1])
		if shared := pairs.secondsFrequency + seconds.subtract(pairs.allSeconds).sumFrequencies(); lane < lanes-1 && shared > 0 {
			product /= shared
		}
		if lane == 0 && product*pairs.frequency >= limit { // this lane has the most pairs to sum
			return limit
		}
		product *= pairs.estimateFrequencyWith(prefix[lane], seconds)
	}
	return product
}

// sortDistinctPrefixes returns each value of prefixes once. The frequent ones come first, so that they can take buckets
// of their own.
func sortDistinctPrefixes(prefixes []*triggerPrefix) (distinct []*triggerPrefix) {
	probabilities := make(map[*triggerPrefix]float64, len(prefixes))
	isAdded := make(map[triggerPrefix]bool, len(prefixes))
	for _, prefix := range prefixes {
		if !isAdded[*prefix] {
			isAdded[*prefix], distinct = true, append(distinct, prefix)
			probabilities[prefix] = prefix.estimateProbability()
		}
	}
	slices.SortStableFunc(distinct, func(a, b *triggerPrefix) int { return cmp.Compare(probabilities[b], probabilities[a]) })
	return distinct
}

// addToBestBucket adds prefix to the one of candidates whose probability grows least.
func addToBestBucket(candidates []bucket, prefix *triggerPrefix) {
	best, leastGrowth := &candidates[0], math.Inf(1)
	for i := range candidates {
		b := &candidates[i]
		limit := b.probability + leastGrowth
		if probability := b.estimateProbabilityWith(prefix, limit); probability < limit {
			best, leastGrowth = b, probability-b.probability
		}
	}
	best.probability += leastGrowth
	for lane := range best.lanes {
		best.lanes[lane].addPairs(prefix[lane], newFoldedSet(prefix[lane+1]))
	}
}
