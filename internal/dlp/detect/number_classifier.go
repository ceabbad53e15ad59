package detect

import (
	"bytes"
	"slices"
	"unicode"

	"mcp-guardian/internal/dlp/match"
)

// A bare number has only digits. Many ids and amounts pass a prefix test or a checksum by chance, so a bare number
// that no label confirms is classified by its key, its column and the other values under them.

// A numberClass is what a key, a heading or a preceding word says about a bare number.
type numberClass uint8

const (
	unknownNumber    numberClass = iota
	personalNumber               // may belong to a person, whatever the other values are
	identifierNumber             // identifies a record
	quantityNumber               // an amount, a size or a time
)

var (
	quantityWords = newWordSet("size sizes bytes byte bits length len count counts total totals subtotal sum avg average mean " +
		"median offset limit max min capacity used free avail available usage memory mem rss vsz heap disk blocks quota " +
		"time times timestamp timestamps ts date datetime epoch duration elapsed uptime latency mtime ctime atime created " +
		"updated modified deleted started finished expires expiry exp iat nbf ttl timeout deadline ms ns millis micros nanos " +
		"seconds secs milliseconds microseconds nanoseconds ticks cycles seed nonce tokens population amount amounts amt " +
		"price prices cost costs balance cents revenue revenues income profit loss earnings ebitda assets liabilities " +
		"equity debt cash budget spend spent expense expenses fee fees cap valuation volume turnover supply gdp shares " +
		"quantity qty units views impressions clicks downloads hits rows records packets rx tx throughput bandwidth " +
		"distance weight area score usd eur gbp cny rmb jpy krw inr idr vnd wei gwei gas satoshis lamports kb mb gb kib " +
		"betrag umsatz montant importe monto precio preis prix")
	identifierWords = newWordSet("id ids uid uuid guid gid pid oid xid txid pk fk identifier seq sequence serial inode lsn " +
		"sku upc ean gtin isbn barcode imei crc checksum hash snowflake rowid")
	// recordWords name a record if they end a key, or precede a word such as "number".
	recordWords = newWordSet("order orders invoice invoices tracking transaction transactions txn trace span request run runs " +
		"job jobs build builds pipeline pipelines workflow task ticket issue issues comment comments event events batch " +
		"shipment receipt reference ref revision version index position cursor artifact artifacts deployment commit block " +
		"tweet post posts product products item sn")
	// personWords name a person or a way to reach or charge one.
	personWords = newWordSet("user username login account acct customer client member owner recipient receiver sender " +
		"caller callee contact contacts buyer seller payer payee guest patient driver name by to from wechat weixin wx " +
		"alipay apple payment credit debit")
	// contactIDWords precede an "id" that is often a phone number or a person's document.
	contactIDWords = newWordSet("caller login wechat weixin wx whatsapp alipay apple national citizen resident personal tax")
	// linkingWords may be between a preceding word and its number.
	linkingWords = newWordSet("is was of in")
	// contactHeadings name a record as part of a key, but alone they may also label a phone number.
	contactHeadings = newWordSet("orders invoices reference")
	unitWords       = newWordSet("bytes byte kb mb ns ms us seconds rows records tokens shares cents")
	currencyWords   = newWordSet("usd eur gbp cny rmb jpy krw inr")
	// measureWords name a quantity even after a card or phone label, as in card_count.
	measureWords = newWordSet("count counts size length len amount amt total sum balance limit price cost fee fees revenue " +
		"timestamp ts epoch duration millis micros nanos counts sizes amounts totals subtotal prices costs revenues income " +
		"profit spend budget volume turnover quantity qty views impressions clicks downloads hits packets throughput " +
		"bandwidth quota capacity memory")

	hanIdentifierSuffixes = []string{"单号", "單號", "编号", "編號", "流水号", "序号", "序列号", "批次号", "订单"}
	hanQuantitySuffixes   = []string{"金额", "金額", "余额", "总额", "收入", "营收", "利润", "市值", "价格", "数量", "总数", "大小", "字节", "时间", "时间戳", "耗时", "人口", "売上"}
)

// classifyNumberName classifies a decoded key or heading by its last word that has a known meaning.
func classifyNumberName(name []byte) numberClass {
	if name, _, _ = bytes.Cut(name, []byte("(")); string(name) == "Max" || contactHeadings.has(name) { // Max is a first name
		return unknownNumber
	}
	var buf [maxKeyWords][]byte
	words, isLast := splitWords(buf[:0], name), true
	for i, word := range slices.Backward(words) {
		var lowerCase [maxKeyLen]byte
		word = appendNormalizedName(lowerCase[:0], word)
		switch label := labelWords.getValue(word); {
		case isAllDigits(word), label == numberWord:
			continue
		case isPersonalLabel(label), personWords.has(word):
			return personalNumber
		case identifierWords.has(word) && i > 0 && contactIDWords.has(words[i-1]):
			return personalNumber
		case isIdentifierWord(word), isLast && recordWords.has(word):
			return identifierNumber
		case isQuantityWord(word), string(word) == "at" && i > 0 && isLast:
			return quantityNumber
		}
		isLast = false
	}
	return unknownNumber
}

func isPersonalLabel(r keyRole) bool { return phoneNumber <= r && r <= ssn }

// isIdentifierWord also recognizes compounds without a separator, such as userid.
func isIdentifierWord(word []byte) bool {
	stem, compound := bytes.CutSuffix(word, []byte("id"))
	return identifierWords.has(word) || hasAnySuffix(word, hanIdentifierSuffixes) ||
		compound && !contactIDWords.has(stem) && (recordWords.has(stem) || personWords.has(stem))
}

var quantitySuffixes = []string{"size", "bytes", "amount", "timestamp", "marketcap", "price", "balance"}

func isQuantityWord(word []byte) bool {
	return quantityWords.has(word) || hasAnySuffix(word, quantitySuffixes) || hasAnySuffix(word, hanQuantitySuffixes)
}

func hasAnySuffix(word []byte, suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return bytes.HasSuffix(word, []byte(suffix)) })
}

// excludes reports whether a number of this class is not a value of d. An identity card's checksum and date make a
// chance match rare, and "id" is a common name for one.
func (class numberClass) excludes(d *Detector) bool {
	return class == quantityNumber || class == identifierNumber && !slices.Contains(d.roles, idNumber)
}

// A bareNumber is a finding that its column or the other values under its key may still exclude.
type bareNumber struct {
	span
	finding int // index in Findings
	keyLen  int // the distance from the start of its key, or 0
}

// addPersonalFinding adds a value that the PII detector d has matched by its format, unless it is a bare number
// whose context names something else.
func (c *classifier) addPersonalFinding(d *Detector, value span) {
	if !isAllDigits(c.Raw[value.Start:value.End]) || isPersonalLabel(c.getLabelRole(value.Start)) {
		c.addFinding(d, value)
		return
	}
	key, isKey := c.findNumberKey(value.Start)
	class := c.getNumberClass(key)
	if class.excludes(d) || c.isFormattedQuantity(value) {
		return
	}
	if class != personalNumber || !isKey {
		c.Acquire(bareNumberSize)
		c.bareNumbers = append(c.bareNumbers, bareNumber{value, len(c.Findings), (value.Start - key.Start) * boolToInt(isKey)})
	}
	c.addFinding(d, value)
}

// getNumberClass classifies key, which may be empty. A key that repeats in each row is classified once.
func (c *classifier) getNumberClass(key span) numberClass {
	if key.Empty() || key.Len() > maxKeyLen {
		return unknownNumber
	}
	entry := c.getKeyCacheEntry(key)
	if !entry.hasNumber {
		entry.number, entry.hasNumber = classifyNumberName(c.decodeSpan(key)), true
	}
	if entry.number == quantityNumber && c.hasCardOrPhoneLabel(key.End) {
		return personalNumber
	}
	return entry.number
}

// hasCardOrPhoneLabel reports whether one of the maxLabelWords words before end names a card or a phone, and no
// measure or unit follows that word. It is true for "Card used" and false for "card_count".
func (c *classifier) hasCardOrPhoneLabel(end int) bool {
	for range maxLabelWords {
		end = c.skipCharsBackward(end, match.IsDigit) // phone2
		label, start := c.classifyWordBefore(end)
		if label == cardNumber || label == phoneNumber {
			return true
		}
		word := c.Raw[start:end]
		isTimeSuffix := label == quantity && bytes.EqualFold(word, []byte("at")) // updated_at
		if len(word) == 0 || isTimeSuffix || measureWords.has(word) || unitWords.has(word) || currencyWords.has(word) {
			return false
		}
		end = start
		if r, separator := c.DecodeRuneBefore(start); isOneOf(r, " _-.") {
			end = separator
		}
	}
	return false
}

func isNameChar(r rune) bool { return isKeyChar(r) || r > 0x7F && unicode.IsLetter(r) }

// findNumberKey returns the key of the number at i, or else the word before it, or an empty span.
func (c *classifier) findNumberKey(i int) (key span, isKey bool) {
	if r, sign := c.DecodeRuneBefore(i); r == '-' && c.getCharBefore(c.skipCharsBackward(sign, isBlank)) == ':' {
		i = sign
	}
	end := c.skipCharsBackward(i, func(r rune) bool { return isOneOf(r, " \t\"'`:=>/#*|") })
	gap := c.decodeSpan(span{Start: end, End: i})
	isKey = bytes.ContainsAny(gap, ":=>/")
	isCell, isWordGap := bytes.ContainsRune(gap, '|'), len(bytes.Trim(gap, "\"'`#*")) <= 1 && !bytes.ContainsRune(gap, '\t')
	key = span{Start: c.skipCharsBackward(end, isNameChar), End: end}
	switch {
	case key.Empty():
		return span{}, false
	case isCell: // only in a table of names and values
		rowStart := c.skipCharsBackward(key.Start, func(r rune) bool { return isOneOf(r, " |*") })
		return selectSpanIf(isLineEnd(c.getCharBefore(rowStart)) && c.endsLine(c.skipAtMost(i, isLastCellChar)), key), false
	case !isKey && (!isWordGap || c.hasSuffixAt(end, "time", "date", "free", "available")): // "call any time 139..."
		return span{}, false
	case !isKey && linkingWords.has(c.decodeSpan(key)):
		key.End = c.skipCharsBackward(key.Start, isBlank)
		key.Start = c.skipCharsBackward(key.End, isNameChar)
	}
	// "Order no" and "caller id" need the word before them.
	if before, start := c.DecodeRuneBefore(key.Start); before == ' ' && c.hasSuffixAt(key.End, " id", " no", " number") {
		key.Start = c.skipCharsBackward(start, isNameChar)
	}
	return key, isKey
}

func isLastCellChar(r rune) bool { return match.IsDigit(r) || r == ' ' || r == '|' }

var isFileListing = match.CompilePrefixTest(`[-dl][-r][-w][-xsS][-r][-w][-xsS][-r][-w][-xtT][.+@]? +\d+ +\S+ +(?:\S+ +)?$`)

// isFormattedQuantity reports whether the number m has a sign, a currency or a unit, or is a size as ls and du print it.
func (c *classifier) isFormattedQuantity(m span) bool {
	before, start := c.DecodeRuneBefore(m.Start)
	if before == '$' || before == '£' || before == '¥' || before == '€' || before == '￥' {
		return true
	}
	after, next := c.DecodeRuneAt(m.End)
	switch {
	case before == '-':
		return isOneOf(c.getCharBefore(start), "=(")
	case after == '元':
		return true
	case after == '\t':
		_, isPath := c.consumeAnyPrefix(next, "/", "./")
		return isPath && (isLineEnd(before) || before == '"')
	case after != ' ':
		return false
	}
	wordEnd := c.skipAtMost(next, match.IsLetter)
	if unitWords.has(c.Raw[next:wordEnd]) {
		return true
	}
	if currencyWords.has(c.Raw[next:wordEnd]) { // in "EUR 25.00" the currency belongs to the next number
		return !match.IsDigit(c.getCharAt(c.skipAtMost(wordEnd, func(r rune) bool { return isOneOf(r, " \t:+-($€£¥") })))
	}
	const maxListingPrefix = 96
	line := c.skipCharsBackward(m.Start, func(r rune) bool { return !isLineEnd(r) && r != '"' && r != '\uFEFF' })
	return before == ' ' && m.Start-line < maxListingPrefix && isFileListing(c.Raw[line:m.Start])
}

// A numberColumn collects the bare numbers of one column, key or list.
type numberColumn struct {
	class    numberClass
	matches  []int // indexes in bareNumbers
	failures int   // long numbers that no detector matched
}

const (
	// minLongNumber is the digit count from which a number counts as a failure of its column.
	minLongNumber = 9
	// minFailures is the number of failures below which a column is too short for statistics.
	minFailures = 3
)

// addCell adds the cell to column if it is a long number.
func (c *classifier) addCell(column *numberColumn, cell span) {
	if cell.Len() < minLongNumber || c.Raw[cell.Start] > '9' {
		return
	}
	text := bytes.TrimSuffix(c.Raw[cell.Start:cell.End], []byte(".0"))
	if text = bytes.TrimPrefix(text, []byte("-")); len(text) < minLongNumber || !isAllDigits(text) {
		return
	}
	first := c.findBareNumber(cell.Start)
	n := first
	for ; n < len(c.bareNumbers) && c.bareNumbers[n].Start < cell.End; n++ {
		column.matches = append(column.matches, n)
	}
	column.failures += boolToInt(n == first)
	c.nextBareNumber = n
}

// findBareNumber returns the index of the first bare number at or after offset. Cells are mostly read in order, so it
// tries nextBareNumber first.
func (c *classifier) findBareNumber(offset int) int {
	numbers, n := c.bareNumbers, min(c.nextBareNumber, len(c.bareNumbers))
	if n > 0 && numbers[n-1].Start >= offset || n < len(numbers) && numbers[n].Start < offset {
		n, _ = slices.BinarySearchFunc(numbers, offset, func(b bareNumber, start int) int { return b.Start - start })
	}
	return n
}

// classifyNumberColumn removes the findings in column if its heading names something else, or if most of its numbers
// match no detector. It then empties column.
func (c *classifier) classifyNumberColumn(column *numberColumn) {
	mostlyFails := column.class != personalNumber && column.failures >= minFailures && column.failures > len(column.matches)
	for _, n := range column.matches {
		if f := &c.Findings[c.bareNumbers[n].finding]; mostlyFails || column.class.excludes(f.Detector) {
			f.End = f.Start // finalizeResult deletes empty findings
		}
	}
	*column = numberColumn{matches: column.matches[:0]}
}
