package detect

import (
	"bytes"
	"slices"

	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/dlp/secretrule"
)

// newRunDetectors returns the detectors that examine each run of token characters. They skip the values of the
// dedicated detectors, so that a setting for one of those keeps its effect.
func newRunDetectors(dedicated []*Detector) []*Detector {
	// The regex of jwt also matches other base64-encoded JSON, and aws_secret_key matches a key name.
	dedicated = slices.DeleteFunc(slices.Clone(dedicated), func(d *Detector) bool { return d.Name == "jwt" || d.inWord })
	provider := &Detector{
		Name:    "provider_token",
		pattern: match.NewRunPattern(),
		hits: []string{
			"use «npm_" + sampleLong + "», then", "<k>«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»</k>", "(«gsk_" + sampleLong + sampleRandom[:16] + "»).",
			`{"datadog":"«3f9a1c0e7b2d4f6a8c1e5b7d9f0a2c4e6b8d0f1a»"}`, "api.telegram.org/bot«123456789:AA" + sampleLong[:33] + "»/getMe",
			"first\n«hf_" + sampleLong[:34] + "»:«hf_" + sampleLong[2:] + "»", "?k=«ABSK" + sampleLong + "%2B" + sampleLong + "%2F" + sampleLong + "»&x=1",
		},
		misses: []string{
			"npm_aaaaaaaaaaaaaaaaaa111111111111111111", "ghp_" + sampleLong, "twitterClient = createTwitterClientBuilder",
			"sourcegraph commit 3f9a1c0e7b2d4f6a8c1e5b7d9f0a2c4e6b8d0f1a", "discord_channel: 123456789012345678",
		},
	}
	provider.confirm = func(s *scanState, run span) span {
		s.findProviderTokens(provider, run, dedicated)
		return span{}
	}
	return []*Detector{provider, newRandomTokenDetector(provider, dedicated)}
}

const (
	// maxProviderWord is the length in bytes above which a word is data and not a token.
	maxProviderWord = 2048
	// providerLookBack is the number of bytes before a word in which a rule may find the provider's name.
	providerLookBack = 64
)

// isProviderWordChar reports whether r can be part of a provider's token or webhook URL.
func isProviderWordChar(r rune) bool {
	return uint32(r) < 0x80 && match.IsRunByte(byte(r)) || r == '=' || r == ':' || r == '@'
}

// findProviderTokens adds a finding of d for each secret of the catalog that ends in the word that starts with run.
func (s *scanState) findProviderTokens(d *Detector, run span, dedicated []*Detector) {
	if run.End <= s.providerWordEnd || run.Len() > maxProviderWord {
		return
	}
	end := run.End
	for r, next := s.DecodeRuneAt(end); isProviderWordChar(r) && end-run.Start < maxProviderWord; r, next = s.DecodeRuneAt(end) {
		end = next
	}
	s.providerWordEnd = end
	start := max(0, run.Start-providerLookBack)
	if !s.mayHaveProviderKeyword(span{Start: start, End: end}) {
		return
	}
	start = s.FindRuneStart(start)
	window := s.decodeSpan(span{Start: start, End: end})
	for rule := range secretrule.GetCatalog().SelectRules(window) {
		s.Checkpoint()
		for from, to := range rule.FindSecrets(window) {
			secret := span{Start: s.AdvanceOffset(start, from)}
			secret.End = s.AdvanceOffset(secret.Start, to-from)
			text := window[from:to]
			isCode := isNameOrPhrase(text) && !rule.HasKeywordIn(text) // twitterClient = createClient
			if secret.End > run.Start && !isFiller(text) && !isCode && !s.hasDedicatedDetector(secret, dedicated) {
				s.addFinding(d, secret)
			}
		}
	}
}

// mayHaveProviderKeyword reports whether window may contain a keyword of the catalog. The windows of adjacent words
// overlap, so it skips the part in which the previous call found none.
func (s *scanState) mayHaveProviderKeyword(window span) bool {
	start := s.keywordFreeEnd
	if start < window.Start {
		start = s.FindRuneStart(window.Start)
	}
	catalog := secretrule.GetCatalog()
	terminator, end := s.DecodeRuneAt(window.End)
	if catalog.HasKeywordIn(s.decodeSpan(span{Start: start, End: end})) {
		return true
	}
	if !catalog.IsKeywordRune(terminator) { // or else a keyword could span the end of window
		s.keywordFreeEnd = window.End
	}
	return false
}

// isNameOrPhrase reports whether v is an identifier that is made of words, and so is not a generated token.
func isNameOrPhrase(v []byte) bool {
	upperCount := 0
	for _, b := range v {
		upperCount += boolToInt(isUpper(rune(b)))
	}
	hasWordCase := 4*upperCount <= len(v) || !bytes.ContainsFunc(v, isLower)
	return isWords(v) && hasWordCase || isPhrase(v) && countClassTransitions(v) < 4
}

// hasDedicatedDetector reports whether value has the form that one of the dedicated detectors looks for.
func (s *scanState) hasDedicatedDetector(value span, dedicated []*Detector) bool {
	start, _ := s.consumePrefix(value.Start, "https://")
	return slices.ContainsFunc(dedicated, func(d *Detector) bool { return !d.pattern.FindMatchAt(&s.Text, start).Empty() })
}

// importedRuleContext is the number of bytes on each side of a match in which the keywords of an imported rule, and
// the line for its allowlists, are looked for.
const importedRuleContext = 256

// NewImportedDetector returns a detector of the group Secrets for a rule of a gitleaks configuration file.
func NewImportedDetector(rule *secretrule.Rule) (*Detector, error) {
	pattern, err := match.Compile(rule.Expression)
	if err != nil {
		return nil, err
	}
	confirm := func(s *scanState, m span) span {
		before := span{Start: s.FindRuneStart(max(0, m.Start-importedRuleContext)), End: m.Start}
		after := span{Start: m.End, End: min(len(s.Raw), m.End+importedRuleContext)}
		window := s.AppendDecoded(nil, before)
		matchStart := len(window)
		window = pattern.AppendDecoded(window, &s.Text, m)
		matchEnd := len(window)
		window = s.AppendDecoded(window, after)
		from, to := rule.ConfirmMatch(window, matchStart, matchEnd)
		if from == to || bytes.Contains(window[from:to], []byte(Marker)) {
			return span{}
		}
		return pattern.LocateDecoded(&s.Text, m.Start, span{Start: from - matchStart, End: to - matchStart})
	}
	return &Detector{Name: rule.DetectorName(), Group: Secrets, inWord: true, isUserDefined: true, pattern: pattern, confirm: confirm}, nil
}
