package dlp

import (
	"regexp"
	"sync"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

// formSecretDetector names the findings of findFormSecrets.
var formSecretDetector = &detect.Detector{Name: "password", Group: detect.Secrets}

// maxFieldDescription is the length of the longest description of a form field that is examined.
const maxFieldDescription = 256

var getSecretFieldPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)pass(?:word|wd|phrase|code|wort)|密码|パスワード|contraseña|mot de passe|` +
		`\b(?:pwd|pin|otp|cvv|cvc|secret|api[ _-]?key|access[ _-]?token)\b`)
})

// findFormSecrets adds a finding for the text that a browser tool types into a password field. One argument of such a
// tool describes the field and another holds the text, either at the top level or in each item of fields.
func (r *redactor) findFormSecrets(arguments rawjson.Value) {
	findingCount := len(r.Findings)
	for key, value := range arguments.Members() {
		switch string(key.Text()) {
		case "element", "target", "selector", "label":
			r.addFormSecret(value, arguments)
		case "fields":
			for field := range value.Elements() {
				r.addFormSecret(field.Get("name"), field)
			}
		}
	}
	if len(r.Findings) > findingCount {
		r.sortFindings()
	}
}

// addFormSecret adds a finding for the text or value of field, if description names a secret.
func (r *redactor) addFormSecret(description, field rawjson.Value) {
	if !r.enabled[formSecretDetector.Name] || len(description.Raw()) > maxFieldDescription {
		return
	}
	for _, key := range [...]string{"text", "value"} {
		value := field.Get(key)
		if len(value.Text()) == 0 || !getSecretFieldPattern().Match(description.Text()) {
			continue
		}
		text := value.Str()
		isCheckboxState := text == "true" || text == "false"
		if isCheckboxState || r.allowed != nil && r.allowed.Has(text) {
			continue
		}
		r.text.Acquire(restoredSize + len(text))
		whole := r.getSpan(value)
		span := match.Span{Start: whole.Start + 1, End: whole.End - 1}
		r.Findings = append(r.Findings, detect.Finding{Span: span, Detector: formSecretDetector})
		if len(text) >= minRestored && len(r.formSecrets) < maxRestored {
			r.formSecrets = append(r.formSecrets, chain.RestoredValue{Detector: formSecretDetector.Name, Value: text})
		}
	}
}
