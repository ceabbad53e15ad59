package detect

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/dlp/phone"
)

// carrierDigits holds, for the second digit of a Chinese mobile number, the third digits in use.
var carrierDigits = [10]string{3: "0123456789", 4: "056789", 5: "012356789", 6: "2567", 7: "012345678", 8: "0123456789", 9: "012356789"}

// sixteenGiB is the one power of two that has the form of such a number.
const sixteenGiB = "17179869184"

func (s *scanState) confirmChineseMobile(m span) span {
	if m.Start = s.skipWhile(m.Start, match.IsLetter); !s.isWholeNumber(m) {
		return span{}
	}
	digits, others := s.extractDigits(m)
	number, label, bare := digits[len(digits)-11:], s.getLabelRole(m.Start), others == 0
	if label != phoneNumber && (!isOneOf(rune(number[2]), carrierDigits[number[1]-'0']) ||
		bare && (s.isQuantityLabel(m.Start) || string(number) == sixteenGiB)) {
		return span{}
	}
	s.mobile = m
	return m
}

func isChineseMobile(digits []byte) bool {
	for _, prefix := range []string{"0086", "86"} {
		digits = bytes.TrimPrefix(digits, []byte(prefix))
	}
	return len(digits) == 11 && digits[0] == '1' && digits[1] >= '3'
}

var provinces = newWordSet("11 12 13 14 15 21 22 23 31 32 33 34 35 36 37 41 42 43 44 45 46 50 51 52 53 54 61 62 63 64 65 71 81 82 83")

func (s *scanState) confirmChineseID(m span) span {
	if !s.isWholeNumber(m) {
		return span{}
	}
	if label := s.getLabelRole(m.Start); label == idNumber || s.isQuantityLabel(m.Start) {
		return selectSpanIf(label == idNumber, m)
	}
	id, _ := s.extractDigits(m)
	if toLower(s.getCharBefore(m.End)) == 'x' {
		id = append(id, '0'+10)
	}
	if len(id) != 18 || !provinces.has(id[:2]) {
		return span{}
	}
	sum := 0 // ISO 7064, MOD 11-2
	for _, digit := range id {
		sum = (2*sum + int(digit-'0')) % 11
	}
	if sum != 1 {
		return span{}
	}
	born, err := time.Parse("20060102", string(id[6:14]))
	return selectSpanIf(err == nil && born.Year() >= 1900 && born.Year() < 2100, m)
}

// issuers holds the ranges of a card's first four digits, and the lengths in use.
var issuers = []struct {
	from, to string
	lengths  []int
}{
	{"4000", "4999", []int{13, 16}},         // Visa
	{"5100", "5599", []int{16}},             // Mastercard
	{"2221", "2720", []int{16}},             // Mastercard
	{"3400", "3499", []int{15}},             // American Express
	{"3700", "3799", []int{15}},             // American Express
	{"6200", "6299", []int{16, 17, 18, 19}}, // UnionPay
	{"6011", "6011", []int{16}},             // Discover
	{"6440", "6599", []int{16}},             // Discover
	{"3528", "3589", []int{16}},             // JCB
	{"3000", "3059", []int{14, 16}},         // Diners Club
	{"3600", "3699", []int{14, 16}},         // Diners Club
	{"3800", "3999", []int{14, 16}},         // Diners Club
}

func isCard(digits []byte, grouped bool) bool {
	sum := 0
	for i, digit := range digits {
		if (len(digits)-i)%2 == 0 {
			digit = "0246813579"[digit-'0']
		}
		sum += int(digit - '0')
	}
	if sum%10 != 0 {
		return false
	}
	for _, issuer := range issuers {
		if prefix := string(digits[:4]); issuer.from <= prefix && prefix <= issuer.to {
			// Bare numbers of 19 digits are mostly 64-bit integers, and those of 13 bar codes.
			return slices.Contains(issuer.lengths, len(digits)) && !isBarCode(digits) || grouped && len(digits) == 19
		}
	}
	return false
}

func isBarCode(digits []byte) bool {
	sum := 0
	for i, digit := range digits {
		sum += int(digit-'0') * (1 + i%2*2)
	}
	return len(digits) == 13 && sum%10 == 0
}

func (s *scanState) confirmCard(m span) span {
	digits, others := s.extractDigits(m)
	label, grouped := s.getLabelRole(m.Start), others > 0
	if len(digits)+others == len("0000 0000 0000 0000 000") {
		// The last group may be a security code, or the start of something else.
		if !s.isWholeNumber(m) || !isCard(digits, true) && (label != cardNumber || isCard(digits[:16], true)) {
			m.End, digits = s.AdvanceOffset(m.Start, len("0000 0000 0000 0000")), digits[:16]
		}
	}
	if others > len(digits)/4 && label != cardNumber && s.isAmongColumns(m) {
		return span{}
	}
	if r, sign := s.DecodeRuneBefore(m.Start); r == '.' && s.getCharAt(s.AdvanceOffset(m.Start, 4)) == '.' ||
		r == '-' && !grouped && isOneOf(s.getCharBefore(sign), "$(=") {
		return span{} // part of a drawing, or a negative number
	}
	if !s.isWholeNumber(m) || grouped && label != cardNumber && s.isInFourDigitSeries(m) {
		return span{}
	}
	if label != cardNumber && (!grouped && s.isQuantityLabel(m.Start) || !isCard(digits, grouped)) {
		return span{}
	}
	s.cardEnd = m.End
	return m
}

// isInFourDigitSeries reports whether groups of four digits continue on both sides of m, as in a dump but not in a
// list of cards.
func (s *scanState) isInFourDigitSeries(m span) bool {
	before, after := s.hasAdjacentDigits(m, " -")
	_, end := s.DecodeRuneBefore(m.Start)
	_, start := s.DecodeRuneAt(m.End)
	return before && after && end != s.cardEnd && end-s.skipCharsBackward(end, match.IsDigit) == 4 &&
		s.skipAtMost(start, match.IsDigit)-start == 4
}

func (s *scanState) confirmSSN(m span) span {
	if match.IsAlnum(s.getCharAt(m.End)) {
		return span{}
	}
	if before, after := s.hasAdjacentDigits(m, "-."); before || after {
		return span{}
	}
	if s.getLabelRole(m.Start) == ssn {
		return m
	}
	number := s.decodeSpan(m)
	if number[3] != '-' || s.getCharBefore(m.Start) == '-' && match.IsLetter(s.getCharBefore(m.Start-1)) {
		return span{}
	}
	area, group, serial := string(number[:3]), string(number[4:6]), string(number[7:])
	return selectSpanIf(area != "000" && area != "666" && area < "900" && group != "00" && serial != "0000", m)
}

// The least and most digits of a phone number whose country is unknown.
const minPhone, maxPhone = 7, 15

// mayStartPhone reports whether a phone number may start at i. Most numbers have no label for one.
func (s *scanState) mayStartPhone(i int) bool {
	if first := s.getCharAt(i); first == '+' || first == '(' {
		return true
	}
	label := s.getLabelRole(i)
	return label == phoneNumber || label == contact || label == phoneEvent
}

func (s *scanState) confirmPhone(m span) span {
	if m.Start == s.mobile.Start && !s.mobile.Empty() || isDate(s.Raw[m.Start:m.End]) {
		return span{}
	}
	label, first := s.getLabelRole(m.Start), s.getCharAt(m.Start)
	if label == phoneEvent && !isTimeOrCount(s.decodeSpan(m)) {
		label = phoneNumber
	}
	if label != phoneNumber && label != contact && first != '+' && first != '(' {
		return span{}
	}
	text := s.decodeSpan(m)
	if first == '(' && bytes.IndexByte(text, ')') < 0 ||
		bytes.Count(text, []byte(".")) == 1 && !bytes.HasSuffix(text, []byte(".0")) {
		return span{}
	}
	least, most := getPhoneLengths(text, label)
	text = trimToFirstNumber(text, least, most)
	if len(text) == 0 || isYears(text) {
		return span{}
	}
	m.End = s.AdvanceOffset(m.Start, len(text))
	// A Chinese mobile number is left to its own detector, so that switching that one off has an effect.
	american := first == '+' && text[1] == '1'
	digits, _ := s.extractDigits(m)
	return selectSpanIf((american || !isChineseMobile(digits)) && s.isWholeNumber(m), m)
}

// isTimeOrCount recognizes a Unix time, a date, and a bare number that is shorter than most phone numbers.
var isTimeOrCount = match.CompilePrefixTest(`1\d{9}(?:\d{3}){0,3}(?:$|\.)|\d{1,8}$|20[0-4]\d[01]\d[0-3]\d` +
	`(?:[0-2]\d[0-5]\d|\d{6})?(?:$| )|` +
	`(?:19|20)\d\d[.-][01]?\d[.-][0-3]?\d(?:$| )|[0-3]?\d[.-][0-3]?\d[.-](?:19|20)\d\d(?:$| )`)

// getPhoneLengths returns how many digits text can have as a phone number, which is none if nothing says that it is one.
func getPhoneLengths(text []byte, label keyRole) (least, most int) {
	least, most, known := minPhone, maxPhone, false
	if bytes.IndexByte(text, '+') >= 0 {
		least, most, known = getInternationalLengths(text)
	} else if label == contact && !isAllDigits(text) {
		least, known = 10, true
	}
	if label == phoneNumber {
		return minPhone, most
	}
	return least, most * boolToInt(known)
}

// getInternationalLengths returns how many digits a number with a country calling code can have in all.
func getInternationalLengths(text []byte) (least, most int, known bool) {
	text = text[bytes.IndexByte(text, '+')+1:]
	trunk := bytes.Count(text, []byte("(0)"))
	plan, codeLength := phone.FindPlan(text)
	if plan == nil {
		return minPhone, maxPhone, false
	}
	national := bytes.TrimLeft(text[codeLength:], " ().-")
	// Mexico's mobile prefix 1 is no longer in the numbering plan, but WhatsApp and stored numbers still have it.
	if string(text[:codeLength]) == "52" && len(national) > 1 && national[0] == '1' {
		national, trunk = national[1:], trunk+1
	}
	// Without separators, a signed integer looks the same, so the digits must fit the numbering plan.
	known = (codeLength > 1 || national[0] >= '2') && (!isAllDigits(text) || plan.IsPossible(national))
	return codeLength + trunk + plan.MinLength, codeLength + trunk + plan.MaxLength, known
}

// trimToFirstNumber cuts text after the last group of digits that can belong to one number.
func trimToFirstNumber(text []byte, least, most int) []byte {
	end, count := 0, 0
	for i, b := range text {
		if b == ' ' && end > 0 && isDate(text[i+1:]) {
			break
		}
		if !match.IsDigit(rune(b)) {
			continue
		}
		if count++; count >= least && count <= most && (i+1 == len(text) || !match.IsDigit(rune(text[i+1]))) {
			end = i + 1
		}
	}
	return bytes.TrimSuffix(text[:end], []byte(".0"))
}

func startsWithYear(text []byte) bool {
	return len(text) >= 4 && (string(text[:2]) == "19" || string(text[:2]) == "20") && isAllDigits(text[2:4])
}

// isDate reports whether text starts like 2027-01-02, and isYears whether it is like 2017-2022.
func isDate(text []byte) bool {
	return len(text) >= 10 && text[4] == '-' && text[7] == '-' && text[5] <= '1' && startsWithYear(text) &&
		(len(text) == 10 || text[10] == ' ')
}

func isYears(text []byte) bool {
	return len(text) == 9 && text[4] == '-' && startsWithYear(text) && startsWithYear(text[5:])
}

var ibanLengths = func() map[string]int {
	lengths := map[string]int{}
	for length, countries := range map[int]string{
		15: "NO", 16: "BE", 18: "DK FI FK FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK", 21: "CH HR LI LV",
		22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL", 24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST",
		26: "IS TR", 27: "BI DJ FR GR IT MC MR SM", 28: "AL AZ BY CY DO GT HU LB NI PL SV", 29: "BR EG PS QA UA",
		30: "JO KW MU YE", 31: "MT SC", 32: "LC", 33: "RU",
	} {
		for country := range strings.FieldsSeq(countries) {
			lengths[country] = length
		}
	}
	return lengths
}()

func (s *scanState) confirmIBAN(m span) span {
	if start, hasLabel := s.consumePrefix(m.Start, "iban"); hasLabel {
		m.Start = s.skipWhile(start, func(r rune) bool { return !match.IsLetter(r) })
	}
	text := bytes.ToUpper(s.decodeSpan(m))
	length := ibanLengths[string(text[:2])]
	if text[4] == ' ' {
		length += (length - 1) / 4
	}
	if length == 0 || length > len(text) {
		return span{}
	}
	if m.End = s.AdvanceOffset(m.Start, length); match.IsAlnum(s.getCharAt(m.End)) {
		return span{}
	}
	sum := 0 // ISO 7064, MOD 97-10
	for i := range length {
		switch b := text[(i+4)%length]; {
		case match.IsDigit(rune(b)):
			sum = (10*sum + int(b-'0')) % 97
		case b != ' ':
			sum = (100*sum + int(b-'A') + 10) % 97
		}
	}
	label := s.skipCharsBackward(m.Start, func(r rune) bool { return isOneOf(r, " \"':=>") })
	return selectSpanIf(sum == 1 || s.hasSuffixAt(label, "iban"), m)
}

// wholeRanges are the private ranges themselves, which identify no network.
var wholeRanges = []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"}

func (s *scanState) confirmPrivateIP(m span) span {
	if !hasOctets(s.decodeSpan(m)) {
		return span{}
	}
	after, next := s.DecodeRuneAt(m.End)
	before := s.getCharBefore(m.Start)
	inName, _ := s.hasAdjacentDigits(m, ".")
	if _, whole := s.consumeAnyPrefix(m.Start, wholeRanges...); whole || inName || match.IsAlnum(after) {
		return span{}
	}
	if after == ':' && match.IsDigit(s.getCharAt(next)) {
		return m
	}
	if after == '.' && match.IsAlnum(s.getCharAt(next)) {
		// tcpdump and netstat write the port as a fifth part; a file name continues with letters.
		port := span{Start: next, End: s.skipWhile(next, match.IsDigit)}
		if port.Empty() && before == '-' || !port.Empty() && (port.Len() < 2 || !isOneOf(s.getCharAt(port.End), " :")) {
			return span{}
		}
	}
	_, prerelease := s.consumeAnyPrefix(m.End, "-alpha", "-beta", "-rc", "-snapshot")
	return selectSpanIf(!prerelease && !s.isVersion(m.Start), m)
}

// hasOctets reports whether no number in an address is over 255 or padded with zeros.
func hasOctets(address []byte) bool {
	octet := -1
	for _, b := range address {
		if b == '.' {
			octet = -1
		} else if padded := octet == 0; padded {
			return false
		} else if octet = 10*max(octet, 0) + int(b-'0'); octet > 255 {
			return false
		}
	}
	return true
}

// isVersion reports whether the text before i makes four numbers a version.
func (s *scanState) isVersion(i int) bool {
	before, start := s.DecodeRuneBefore(i)
	if before == '/' { // Product/version
		if name := s.skipCharsBackward(start, match.IsLetter); isUpper(s.getCharAt(name)) && isLower(s.getCharBefore(start)) &&
			s.getCharBefore(name) != '/' {
			return true
		}
	}
	pinned := before == '=' && isOneOf(s.getCharBefore(start), "=<>~") &&
		match.IsAlnum(s.getCharBefore(s.skipCharsBackward(start, func(r rune) bool { return isOneOf(r, "=<>~") })))
	return pinned || s.getLabelRole(i) == version
}

// isAmongColumns reports whether only spaces separate m from another number, as in an aligned table.
func (s *scanState) isAmongColumns(m span) bool {
	return match.IsDigit(s.getCharBefore(s.skipCharsBackward(m.Start, isBlank))) ||
		match.IsDigit(s.getCharAt(s.skipAtMost(m.End, isBlank)))
}
