package detect

import (
	"bytes"
	"unicode/utf8"

	"mcp-guardian/internal/dlp/match"
)

// A keyRole is the kind of value that a label, a key or a column heading names.
type keyRole uint8

const (
	noRole keyRole = iota

	// Labels, which change how a number is classified.
	phoneNumber
	contact    // often precedes a phone number
	phoneEvent // precedes a phone number or a time, as "Phone updated" does
	cardNumber
	idNumber
	ssn
	quantity // a size, a count or a time
	version

	// Keys, whose values are sensitive whatever their form.
	password
	maybePassword
	credential
	maybeCredential
	anyKey // only if the value looks random
	authorization
	field
	ruleKey // named by a keyRule

	roleCount

	filler = roleCount + iota // a word that may be between a label and its value
	numberWord
	idWord
	recordWord // names a record, whose id or number is not personal data
)

var labelWords = newWordMap(map[keyRole]string{
	phoneNumber: "phone phones telephone tel mobile mobiles cellphone fax msisdn phonenumber phoneno mobileno mobilephone telno " +
		"whatsapp landline hotline telefon telefono telefone telefoon telefonnummer rufnummer handynummer mobilnummer celular cellulare movil mob " +
		"portable handy 연락처 手机 手機 电话 電話 座机 传真 联系方式 致电",
	contact: "call contact reach dial cell ph sms",
	cardNumber: "card cards creditcard cardnumber cardno cardnum ccnumber ccnum cc pan visa mastercard amex unionpay jcb bankcard tarjeta kreditkarte kartennummer kreditkartennummer cartao " +
		"卡号 卡號 银行卡 信用卡 借记卡",
	idNumber: "idcard idno idnumber sfz sfzh shenfenzheng 身份证 身份證 身分證 证件号 身份号码",
	ssn:      "ssn ssns security",
	quantity: "size sizes bytes byte bits length len count total sum offset limit min capacity used free usage memory mem rss " +
		"time timestamp ts date epoch duration elapsed uptime latency mtime ctime atime created updated modified expires expiry exp iat " +
		"ms ns millis micros nanos seconds secs milliseconds microseconds nanoseconds ticks cycles filesize runs job jobs seed tokens revenue population " +
		"大小 字节 字节数 时间戳 耗时 订单号 订单编号 流水号 运单号",
	version:    "version versions ver v release build rev revision section chapter clause firmware oid 版本",
	filler:     "is was my me us at on the his her your their new work home office primary value ending e",
	numberWord: "number numbers no num nr nbr",
	idWord:     "id identity national",
	recordWord: "order invoice tracking transaction trace span request",
})

// A labelInfo is the label of the number at one offset.
type labelInfo struct {
	at   int
	role keyRole
	list bool
	key  int // the length from the quote or space before a key to its value, if role depends only on that text

	quantityWord span // the word that makes the role quantity, if isQuantityLabel must check its context
}

// getLabelRole returns the role of the label before the number that starts at i. The role quantity is
// provisional; see isQuantityLabel.
func (c *classifier) getLabelRole(i int) keyRole {
	if c.columnRole != noRole {
		return c.columnRole
	}
	last := &c.lastLabel
	if i == last.at {
		return last.role
	}
	if key := c.findKeyLabel(i); key != nil {
		last.at, last.role, last.list = i, key.role, key.list
		last.quantityWord = span{Start: key.quantityWord.Start + i - key.at, End: key.quantityWord.End + i - key.at}
	} else if c.readLabel(i, last); last.key > 0 {
		c.keyLabels[c.keyLabelCount%len(c.keyLabels)] = *last
		c.keyLabelCount++
	}
	if last.list {
		c.lastItem = *last
	}
	return last.role
}

// findKeyLabel returns the entry of keyLabels whose text also precedes i, as in each row of a result or line of a log,
// or nil.
func (c *classifier) findKeyLabel(i int) *labelInfo {
	for n := range min(c.keyLabelCount, len(c.keyLabels)) {
		label := &c.keyLabels[n]
		start, text := i-label.key, c.Raw[label.at-label.key:label.at]
		if start >= 0 && c.Raw[start+1] == text[1] && bytes.Equal(c.Raw[start:i], text) {
			return label
		}
	}
	return nil
}

// isQuantityLabel reports whether the label before the number at i names a size, a count or a time. It checks the words
// before the label, which most callers of getLabelRole do not need.
func (c *classifier) isQuantityLabel(i int) bool {
	if c.getLabelRole(i) != quantity {
		return false
	}
	word := c.lastLabel.quantityWord
	return word.Empty() || !c.hasSuffixAt(word.Start, "any ") && // "call any time: 139..." is not a key
		!c.hasCardOrPhoneLabel(c.skipWhile(word.Start, match.IsLetter))
}

const maxLabelWords = 5

// readLabel stores in l the label before the offset value.
func (c *classifier) readLabel(value int, l *labelInfo) {
	*l = labelInfo{}
	l.at = value
	if isIndirect := c.readLabelWords(value, l); isIndirect && isExemptingLabel(l.role) {
		l.role = noRole
	}
}

// isExemptingLabel reports whether a label with role r prevents findings. It does not apply to a whole list, which may
// be a row with fields of other kinds.
func isExemptingLabel(r keyRole) bool { return r == quantity || r == version }

// readLabelWords completes l, and reports whether a type or an earlier list item separates the label from the value.
// One long number with the same label does not count as such an item.
func (c *classifier) readLabelWords(value int, l *labelInfo) (isIndirect bool) {
	var keyed, numbered bool // a separator, and a word like "number", have been passed
	for i, words := c.skipAttributesBackward(value), 0; words < maxLabelWords && value-i < maxLookBack; {
		r, start := c.DecodeRuneBefore(i)
		switch {
		case match.IsLetter(r):
			var word keyRole
			end := i
			word, i = c.classifyWordBefore(i)
			if word == filler || word == numberWord {
				words, numbered = words+1, numbered || word == numberWord
				continue
			}
			c.applyLabelWord(l, word, span{Start: i, End: end}, keyed, numbered, words)
			return isIndirect
		case isCJK(r):
			l.role = c.classifyHanLabel(i)
			return isIndirect
		case r == ',' && words == 0:
			comma, last := start, &c.lastItem
			if start = c.skipItemsBackward(comma); start <= last.at && last.at < value && last.at > 0 {
				l.role, l.list, l.quantityWord = last.role, true, last.quantityWord
				return isIndirect || isExemptingLabel(l.role) && !c.isOneLongNumber(span{Start: last.at, End: comma})
			}
			isIndirect, start = true, c.skipCharsBackward(start, isSpace)
			if c.getCharBefore(start) != '[' {
				return isIndirect
			}
		case isOneOf(r, ":=>/"), r == '{' && numbered:
			typeStart := c.skipAnnotationBackward(start)
			keyed, isIndirect, start = true, isIndirect || typeStart < start, typeStart
		case r == '[':
			l.list = true
		case match.IsDigit(r) && i == value, !c.isLabelSeparator(r, start, l.list):
			return isIndirect
		}
		i = start
	}
	return isIndirect
}

// applyLabelWord completes l from the word that determines its role. skippedCount filler words follow that word.
func (c *classifier) applyLabelWord(l *labelInfo, role keyRole, word span, keyed, numbered bool, skippedCount int) {
	start := word.Start
	kind := eventWords.getValue(c.Raw[start:word.End])
	if l.role = phoneEvent; kind == 0 || !c.endsPhoneEvent(start, kind) {
		l.role = c.resolveLabelRole(role, start, keyed && skippedCount == 0, numbered, skippedCount)
	}
	if role == quantity {
		l.quantityWord = word
	}
	ignoresEarlierWords := kind == 0 && (role == noRole || role == quantity) && isOneOf(rune(c.Raw[l.at-1]), "= ")
	if start > 0 && (c.Raw[start-1] == '"' || c.Raw[start-1] == ' ' && ignoresEarlierWords) {
		l.key = l.at - start + 1
	}
}

// eventWords holds the words that say what happened to a phone number, and those around them.
var eventWords = newWordMap(map[eventWordKind]string{
	eventWord: "updated modified changed created added set saved registered verified confirmed used entered provided " +
		"linked removed deleted file record",
	eventFiller: "to as from has been now successfully last",
})

type eventWordKind uint8

const (
	eventWord eventWordKind = iota + 1
	eventFiller
)

// endsPhoneEvent reports whether the word of the given kind at start ends a label such as "Phone updated" or "mobile
// number was changed to".
func (c *classifier) endsPhoneEvent(start int, kind eventWordKind) bool {
	word, hasEvent := span{Start: start}, kind == eventWord
	for range maxLabelWords {
		var label keyRole
		word.End = c.skipCharsBackward(word.Start, func(r rune) bool { return isOneOf(r, " _-") })
		if label, word.Start = c.classifyWordBefore(word.End); label == phoneNumber {
			return hasEvent
		}
		if kind = eventWords.getValue(c.Raw[word.Start:word.End]); kind == 0 && label != filler && label != numberWord {
			return false
		}
		hasEvent = hasEvent || kind == eventWord
	}
	return false
}

// skipAttributesBackward returns the end of the name in a tag such as <phone type="home"> that ends at i, or else i.
func (c *classifier) skipAttributesBackward(i int) int {
	if r, start := c.DecodeRuneBefore(i); r == '>' && isQuote(c.getCharBefore(start)) {
		if name := c.skipCharsBackward(start, func(r rune) bool { return r != '<' && r != '>' }); c.getCharBefore(name) == '<' {
			return c.skipWhile(name, isKeyChar)
		}
	}
	return i
}

// annotationWords may be between a label and an equals sign, as in ssn: Optional[str] = "219099999".
var annotationWords = newWordSet("str string int integer long optional option none null undefined static")

// skipAnnotationBackward returns the start of the type before the equals sign at i. If either is absent, it returns i.
func (c *classifier) skipAnnotationBackward(i int) int {
	if c.getCharAt(i) != '=' {
		return i
	}
	for range maxLabelWords {
		end := c.skipCharsBackward(i, func(r rune) bool { return isOneOf(r, " []<>|?") })
		start := c.skipCharsBackward(end, match.IsLetter)
		if !annotationWords.has(c.Raw[start:end]) {
			break
		}
		i = c.skipCharsBackward(start, func(r rune) bool { return r == '&' || r == '\'' })
	}
	return i
}

// isLabelSeparator reports whether r, which starts at i, may be between a label and its value.
func (c *classifier) isLabelSeparator(r rune, i int, list bool) bool {
	switch {
	case r == '"':
		return true
	case match.IsDigit(r): // phone2
		before := c.getCharBefore(i)
		return match.IsLetter(before) || before == '_'
	case r == '\n' || r == '\r':
		return list || isOneOf(c.getCharBefore(c.skipCharsBackward(i, isSpace)), ":[")
	}
	return isOneOf(r, " \t'`_-.#*()+")
}

// resolveLabelRole returns the role of the word that starts at i. keyed and numbered are true if a separator or a
// word like "number" follows it, and passed counts the words between it and the value.
func (c *classifier) resolveLabelRole(word keyRole, i int, keyed, numbered bool, passed int) keyRole {
	earlier := func() int { return c.skipCharsBackward(i, func(r rune) bool { return isOneOf(r, " _-") }) }
	switch {
	case word == idWord && numbered, word == cardNumber && c.hasRoleBefore(earlier(), idWord):
		return idNumber
	case word == recordWord:
		return selectRoleIf(numbered && passed == 1, quantity)
	case word == idWord:
		return selectRoleIf(c.hasRoleBefore(earlier(), recordWord), quantity)
	case word == quantity && !keyed:
		return noRole
	case word == ssn && c.hasSuffixAt(c.skipWhile(i, match.IsLetter), "security") && !c.hasSuffixAt(earlier(), "social"):
		return noRole
	}
	return word
}

func (c *classifier) hasRoleBefore(end int, expected keyRole) bool {
	word, _ := c.classifyWordBefore(end)
	return word == expected
}

// classifyWordBefore returns the role and the start of the word that ends at i. A change of case separates words.
func (c *classifier) classifyWordBefore(i int) (keyRole, int) {
	var buf [16]byte
	n := len(buf)
	r, start := c.DecodeRuneBefore(i)
	for upper := isUpper(r); match.IsLetter(r) && (!upper || isUpper(r)); r, start = c.DecodeRuneBefore(i) {
		if n == 0 {
			return noRole, i
		}
		n, i = n-1, start
		if buf[n] = byte(r | 0x20); !upper && isUpper(r) {
			break
		}
	}
	if word := string(buf[n:]); word == "at" || word == "us" {
		if before := c.getCharBefore(i); before == '_' || match.IsLetter(before) {
			return quantity, i // createdAt, elapsed_us
		}
	}
	return labelWords.getValue(buf[n:]), i
}

// A Chinese label has up to four characters, and up to three, such as 号码是, may follow it.
const maxHanLabel, maxHanFiller = 4, 3

func (c *classifier) classifyHanLabel(i int) keyRole {
	const size = len("号")
	var buf [(maxHanLabel + maxHanFiller) * size]byte
	n := len(buf)
	for end := n; end >= len(buf)-maxHanFiller*size; end -= size {
		for start := end - 2*size; start >= end-maxHanLabel*size; start -= size {
			for n > start {
				r, before := c.DecodeRuneBefore(i)
				if !isCJK(r) {
					break
				}
				n, i = n-size, before
				utf8.EncodeRune(buf[n:], r)
			}
			if n > start {
				break
			}
			if found := labelWords.getValue(buf[start:end]); found != noRole {
				return selectRoleIf(found != quantity || end == len(buf), found)
			}
		}
	}
	return noRole
}
