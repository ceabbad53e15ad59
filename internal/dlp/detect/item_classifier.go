package detect

import "mcp-guardian/internal/dlp/match"

// isItemChar reports whether r may occur in a list of numbers, which may be formatted and quoted.
func isItemChar(r rune) bool { return match.IsDigit(r) || isOneOf(r, ` +-.(),"'`) }

var itemBytes = newByteClass(isItemChar)

// skipItemsBackward returns the start of the numbers and commas that end at i, or the start of c.lastItem if that is
// among them.
func (c *classifier) skipItemsBackward(i int) int {
	limit := i - maxLookBack
	if c.lastItem.at < i {
		limit = max(limit, c.lastItem.at)
	}
	for {
		i = c.SkipBytesBackward(i, limit, itemBytes)
		r, start := c.DecodeRuneBefore(i)
		if i <= limit || !isItemChar(r) {
			return i
		}
		i = start
	}
}

// isOneLongNumber reports whether items is a single item that starts with at least minPhone digits and dots.
func (c *classifier) isOneLongNumber(items span) bool {
	end := c.skipWhile(items.Start, func(r rune) bool { return match.IsDigit(r) || r == '.' })
	return end-items.Start >= minPhone && c.skipWhile(end, func(r rune) bool { return r != ',' }) == items.End
}

// recordPhoneItem makes the numbers after the finding at i share its label, if that is a phone label.
func (c *classifier) recordPhoneItem(i int) {
	if c.lastLabel.at == i && c.lastLabel.role == phoneNumber {
		c.lastItem = c.lastLabel
	}
}
