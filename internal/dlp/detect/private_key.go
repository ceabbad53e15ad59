package detect

import "mcp-guardian/internal/dlp/match"

// privateKeyRegex matches the first or last line of a key block, or the start of a key's DER or OpenSSH encoding.
const privateKeyRegex = `(?:BEGIN|END) [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?----|` +
	`MII[A-Za-z0-9+/]{3}IBA(?:DANB|AK[BC])|MHcCAQEEI|MIGHAgEAMBMG|MC4CAQAwBQYDK2V|b3BlbnNzaC1rZXktdjE`

// minKeyLine is the length of the shortest run of base64 that counts as key material.
const minKeyLine = 16

func isDash(r rune) bool         { return r == '-' }
func isPaddedBase64(r rune) bool { return isBase64(r) || r == '=' }

// confirmPrivateKey returns the key, or the part of one, that m starts or ends.
func (s *scanState) confirmPrivateKey(m span) (key span) {
	s.setAnchor(m.Start)
	switch s.getCharAt(m.Start) {
	case 'B':
		key = s.findKeyAfterHeader(m)
	case 'E':
		key = s.findKeyBeforeFooter(m)
	default:
		const minBodyLength = 60
		run := s.findBase64Run(m.Start)
		key = selectSpanIf(run.Len() >= minBodyLength, run)
	}
	s.privateKeyEnd = max(m.End, key.End)
	return key
}

// findKeyAfterHeader returns the block from the BEGIN line m to its END line, or to where its base64 is truncated.
func (s *scanState) findKeyAfterHeader(m span) span {
	block := span{Start: s.skipCharsBackward(m.Start, isDash)}
	i, otherBytes := s.skipWhile(m.End, isDash), 0
	for otherBytes < maxLookBack {
		r, next := s.DecodeRuneAt(i)
		switch end := s.skipWhile(i, isPaddedBase64); {
		case r == match.End:
			s.markIncomplete(block.Start)
			return selectSpanIf(block.End > 0, block)
		case r == '-' && s.hasSuffixAt(next, "----"):
			end = s.skipWhile(next, func(r rune) bool { return r == '-' || r == ' ' })
			if _, closes := s.consumePrefix(end, "end "); closes && block.End > 0 {
				block.End = s.skipWhile(s.skipWhile(end, func(r rune) bool {
					return isUpper(r) || match.IsDigit(r) ||
						r == ' '
				}), isDash)
			}
			return selectSpanIf(block.End > 0, block)
		case r == '\n' || r == '\r':
			i, _ = s.skipLineBreak(i)
			otherBytes++
		case end == i:
			i, otherBytes = next, otherBytes+1
		case end-i >= minKeyLine && !isWords(s.Raw[i:end]), block.End > 0 && s.skipSpace(block.End) == i && s.endsLine(end):
			block.End, i, otherBytes = end, end, 0
		default:
			i, otherBytes = end, otherBytes+end-i
		}
	}
	return selectSpanIf(block.End > 0, block)
}

// findKeyBeforeFooter returns the lines of base64 above the END line m, with that line.
func (s *scanState) findKeyBeforeFooter(m span) span {
	block := span{Start: len(s.Raw), End: s.skipWhile(m.End, isDash)}
	outer := s.getMinOuterQuoteSize()
	lineStart := s.findLineStart(m.Start, max(s.privateKeyEnd, m.Start-maxLookBack), outer)
	// The last line of base64 may be short, and PGP adds a checksum line.
	for shortLines := 0; shortLines <= 2; {
		line, found := s.findPreviousLine(lineStart, max(s.privateKeyEnd, lineStart-maxLookBack), outer)
		run := span{Start: s.skipCharsBackward(line.End, isPaddedBase64), End: line.End}
		if !found || run.Empty() {
			break
		}
		run.Start = max(run.Start, s.skipPrefix(line.Start, s.getLinePrefix().kind))
		if run.Len() >= minKeyLine && !isWords(s.Raw[run.Start:run.End]) {
			block.Start = run.Start
		} else if shortLines++; block.Start < block.End {
			break
		}
		lineStart = line.Start
	}
	return block
}
