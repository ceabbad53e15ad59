package dlp

import (
	"bytes"
	"encoding/base32"
	"regexp"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

// tokenCodec seals and opens the tokens of one user on one server.
//
// A token is [NAME_g1...]: the detector's name, a tag with the format's version,
// and the sealed value in lower-case base32, which survives a URL's host and a
// file system that ignores case. In a URI, where brackets are not allowed, it is ~NAME_g1...~.
type tokenCodec struct {
	box          *seal.Box
	user, server string
}

var (
	tokenEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)
	// tokenPattern also takes a token that has lost its brackets, or had them percent-encoded.
	tokenPattern = regexp.MustCompile(`(?:(?:\[|~|%5[Bb]|%7[Ee])([A-Za-z][\w-]{0,39})|([A-Z][A-Z0-9_-]{0,39}))` + detect.TokenTag + `([a-z2-7]{28,})(\]|~|%5[Dd]|%7[Ee])?`)
)

func (t tokenCodec) sealToken(detector string, value []byte, inLink bool) []byte {
	left, right := "[", "]"
	if inLink {
		left, right = "~", "~"
	}
	token := []byte(left + strings.ToUpper(detector) + detect.TokenTag)
	return append(tokenEncoding.AppendEncode(token, t.box.Seal(value, t.user, t.server)), right...)
}

// restorableParams lists the members of params in which a client may send tokens back.
var restorableParams = []string{"arguments", "uri", "ref", "argument", "context", "notifications", "inputResponses"}

// A restoredToken is a token of a request that was replaced with its value.
type restoredToken struct {
	chain.RestoredValue
	span          match.Span // of the token; restoreTokens changes it to that of the value in the edited message
	encodedLength int        // of the value, escaped for JSON
	breaksQuoting bool
	// isChoice is true for a whole string in the ~ form: a completion, a default or an enum value that the client chose.
	isChoice bool
}

// restoreTokens replaces the tokens in msg with their values, and adds a finding for each. Tokens of another user or
// server are left unchanged. The result is sorted by offset.
func (r *redactor) restoreTokens(msg *jsonrpc.Message) (tokens []restoredToken) {
	members := []rawjson.Value{msg.Result.Get("content")} // the answer to an elicitation
	for _, name := range restorableParams {
		members = append(members, msg.Params.Get(name))
	}
	for _, member := range members {
		names := map[rawjson.Value]bool{} // of arguments, which the edge has checked as they are
		for key := range member.Members() {
			names[key] = true
		}
		var previous rawjson.Value // for the value of a member, its key
		for v := range member.All() {
			if v.Kind() == rawjson.String && !names[v] && bytes.Contains(v.Raw(), []byte(detect.TokenTag)) {
				tokens = r.restoreTokensInString(previous, v, tokens)
			}
			previous = v
		}
	}
	r.sortFindings()
	slices.SortFunc(tokens, func(a, b restoredToken) int { return a.span.Start - b.span.Start })
	shift := 0
	for index := range tokens {
		token := &tokens[index]
		start := token.span.Start + shift
		shift += token.encodedLength - token.span.Len()
		token.span = match.Span{Start: start, End: start + token.encodedLength}
	}
	return tokens
}

func (r *redactor) restoreTokensInString(key, v rawjson.Value, tokens []restoredToken) []restoredToken {
	quotes := newQuoteTracker(key, v)
	text, offset := match.Text{Raw: v.Raw()}, r.getSpan(v).Start
	for _, m := range tokenPattern.FindAllSubmatchIndex(text.Raw, -1) {
		sealed, err := tokenEncoding.AppendDecode(nil, text.Raw[m[6]:m[7]])
		value, ok := r.box.Open(sealed, r.user, r.server)
		if err != nil || !ok {
			continue
		}
		start, end, name := m[0], m[1], strings.ToLower(string(text.Raw[max(m[2], m[4]):max(m[3], m[5])]))
		if m[2] < 0 { // no brackets; its capitals may have begun inside an escape
			if end = m[7]; text.FindRuneStart(start) < start {
				_, start = text.DecodeRuneAt(text.FindRuneStart(start))
			}
		}
		r.text.Acquire(restoredSize + 3*len(value))
		quoted := rawjson.AppendQuoted(nil, value)
		v.Splice(start, end, quoted[1:len(quoted)-1])
		r.Findings = append(r.Findings, detect.Finding{Start: offset + start, End: offset + end, Detector: &detect.Detector{Name: name}})
		tokens = append(tokens, restoredToken{
			Detector: name, Value: string(value),
			span:          match.Span{Start: offset + start, End: offset + end},
			encodedLength: len(quoted) - len(`""`),
			isChoice:      text.Raw[start] == '~' && end-start == len(text.Raw)-len(`""`),
			breaksQuoting: quotes.breaksQuoting(match.Span{Start: start, End: end}, value),
		})
	}
	return tokens
}

func (r *redactor) sortFindings() {
	slices.SortStableFunc(r.Findings, func(a, b detect.Finding) int { return a.Start - b.Start })
	r.resetCursor()
}

const (
	// maxRestored bounds the values that each reply of a call is searched for.
	maxRestored = 256
	// minRestored is the shortest value that replies are searched for. Shorter ones would match unrelated text.
	minRestored = 4
	// restoredSize is the memory for the finding, the detector and the edit of one token, in bytes.
	restoredSize = 512
)

// filterUndetectable returns, once each, the values that a detector might not find if a server echoed them.
func (p *profile) filterUndetectable(tokens []restoredToken) (values []chain.RestoredValue) {
	seen := map[string]bool{}
	for _, token := range tokens {
		if seen[token.Value] || len(token.Value) < minRestored {
			continue
		}
		seen[token.Value] = true
		if token.isChoice || !p.isDetectableAlone(token.Value) {
			values = append(values, token.RestoredValue)
		}
	}
	return values
}

// isDetectableAlone reports whether a detector finds the whole of value without any context.
func (p *profile) isDetectableAlone(value string) bool {
	found := p.scanner.ScanText(detect.Input{Raw: []byte(value)}, nil).Findings
	return len(found) > 0 && found[0].Len() == len(value)
}

// findRestoredValues adds a finding for each occurrence in the text of a value that was restored in the request.
func (r *redactor) findRestoredValues(values []chain.RestoredValue) {
	if len(values) == 0 {
		return
	}
	raw := r.text.Raw
	for _, v := range values {
		d := &detect.Detector{Name: v.Detector}
		for _, encoded := range listJSONEncodings(v.Value) {
			for at := 0; ; {
				i := bytes.Index(raw[at:], encoded)
				if i < 0 {
					break
				}
				m := match.Span{Start: at + i, End: at + i + len(encoded)}
				if at = m.End; r.isOnValueBoundaries(m) {
					r.text.Acquire(2 * detect.FindingSize) // with the spare capacity of the slice
					r.Findings = append(r.Findings, detect.Finding{Span: m, Detector: d})
				}
			}
		}
	}
	r.sortFindings()
}

// listJSONEncodings returns value escaped for a JSON string, and for a JSON string nested in another.
func listJSONEncodings(value string) [][]byte {
	once := rawjson.Quote(value)
	twice := rawjson.AppendQuoted(nil, once[1:len(once)-1])
	return slices.CompactFunc([][]byte{once[1 : len(once)-1], twice[1 : len(twice)-1]}, bytes.Equal)
}

// isOnValueBoundaries reports whether m splits no character and no number.
func (r *redactor) isOnValueBoundaries(m match.Span) bool {
	raw := r.text.Raw
	if r.text.FindRuneStart(m.Start) != m.Start || m.End < len(raw) && r.text.FindRuneStart(m.End) != m.End {
		return false
	}
	before, _ := r.text.DecodeRuneBefore(m.Start)
	after, _ := r.text.DecodeRuneAt(m.End)
	return (!match.IsDigit(before) || !match.IsDigit(rune(raw[m.Start]))) && (!match.IsDigit(after) || !match.IsDigit(rune(raw[m.End-1])))
}
