package detect

import (
	"bytes"
	"slices"
)

// A classifier decides whether the values that readers yield are sensitive, and collects the findings of one scan.
// Its methods are in the files named *_classifier.go.
type classifier struct {
	cursor
	Result
	scanner *Scanner
	search  *scanState // runs a detector's validator on a cell

	findingBytes   int  // the bytes charged for Findings
	isUnsorted     bool // a finding does not start after the previous one
	valueEnd       int  // the end of the last secret, inside which no key is read
	bareNumbers    []bareNumber
	nextBareNumber int // the index in bareNumbers after the last cell of a column

	columnRole    keyRole      // of the cell being classified
	lastLabel     labelInfo    // which several detectors request
	lastItem      labelInfo    // of the last number in a list or finding after a phone label, which the next numbers share
	keyLabels     [4]labelInfo // the last labels that were keys, as a ring buffer
	keyLabelCount int
	keyCache      *keyCache
	keyBuf        [maxKeyLen]byte
}

// An assignment is the context in which a reader found a value: its key or heading, its syntax and its document.
type assignment struct {
	key span
	keyClass
	syntax valueSyntax
	outer  int // see isEnclosingQuote

	quotedKey        bool
	encoded          bool // the separator is percent-encoded, so the value's terminator is too
	inSecretDocument bool // every value is a secret, whatever its key
}

type valueSyntax uint8

const (
	colonSyntax        valueSyntax = iota // key: value
	equalsSyntax                          // key=value
	spacedEqualsSyntax                    // key = value
	codeSyntax                            // key := value, key => value
	proseSyntax                           // the key is value, --key value, (key, value)
	cellSyntax                            // in a column, or between tags
)

// classifyValue adds a finding for value, unless it is code, prose or a placeholder, and reports whether it did.
// quoted is true if value is in quotes or in a position that holds only data.
func (c *classifier) classifyValue(a assignment, value span, quoted bool) bool {
	if a.role == ruleKey {
		return !value.Empty() && c.classifyByRules(a, value, quoted)
	}
	d := c.scanner.byRole[a.role]
	if value.Empty() || d == nil {
		return false
	}
	if a.role == authorization {
		return c.classifyHeaderValue(a, value)
	}
	secret := c.isSecretValue(a, value, quoted)
	if secret {
		c.addFinding(d, value)
	}
	if secret && a.syntax != cellSyntax || value.Len() > maxRetry && !quoted {
		c.valueEnd = max(c.valueEnd, value.End)
	}
	return secret
}

// maxClassifiedBytes is the length of the prefix by which a value is classified.
const maxClassifiedBytes = 256

// addFinding appends a finding, and returns it for use until the next call. d is nil for base64.
func (c *classifier) addFinding(d *Detector, value span) *Finding {
	c.Checkpoint()
	n := len(c.Findings)
	if n == cap(c.Findings) {
		c.growFindings(value.End)
	}
	c.isUnsorted = c.isUnsorted || n > 0 && value.Start <= c.Findings[n-1].Start
	c.Findings = c.Findings[:n+1]
	f := &c.Findings[n] // a composite literal would be copied through the stack, which stalls the CPU
	f.Span, f.Detector, f.Encoded = value, d, nil
	return f
}

// growFindings increases the capacity of c.Findings for a finding that ends at offset.
func (c *classifier) growFindings(offset int) {
	n := len(c.Findings)
	if n < manyFindings {
		c.Findings = slices.Grow(c.Findings, 1)
		return
	}
	// The density so far predicts the final count. Growing by a quarter at a time would take five times the memory.
	offset = max(offset, c.Findings[n-1].End)
	if c.isUnsorted { // a base64Batch or a later pass adds earlier findings
		for i := range c.Findings {
			offset = max(offset, c.Findings[i].End)
		}
	}
	expected := float64(n) * float64(len(c.Raw)) / float64(offset)
	capacity := n + max(n/4, min(maxGrowth*n, int(1.1*expected)-n))
	c.Acquire(capacity * FindingSize)
	c.Findings = append(make([]Finding, 0, capacity), c.Findings...)
	c.Release(c.findingBytes)
	c.findingBytes = capacity * FindingSize
}

// markIncomplete records that the structure at start may continue after the end of the text.
func (c *classifier) markIncomplete(start int) {
	if c.Open < 0 || start < c.Open {
		c.Open = start
	}
}

// markIncompleteAt calls markIncomplete(start) if a reader has stopped at i because the text ends there.
func (c *classifier) markIncompleteAt(i, start int) {
	if i == len(c.Raw) {
		c.markIncomplete(start)
	}
}

// isSecretValue classifies a value under a key for secrets or a configured field.
func (c *classifier) isSecretValue(a assignment, value span, quoted bool) bool {
	key := c.AppendDecoded(c.keyBuf[:0], a.key)
	v := c.decodeSpan(span{Start: value.Start, End: min(value.End, value.Start+maxClassifiedBytes)})
	switch {
	case a.role == field:
		return !isRedacted(v) && (quoted || !bytes.EqualFold(v, []byte("null")) && string(v) != "None" && !containsMarker(v))
	case a.inSecretDocument:
		return !isTemplate(v) && !isRedacted(v)
	case isPlaceholder(v) || isHomonymKey(key, v):
		return false
	case a.role == anyKey:
		return (isKeyMaterial(v) || isVariableName(key) && isGeneratedValue(v, quoted)) &&
			(quoted || !containsKeyWord(v, key))
	case quoted:
		return a.isQuotedSecret(key, v)
	default:
		b := c.newUnquotedValue(a, key, v, value)
		return c.isUnquotedSecret(&b)
	}
}
