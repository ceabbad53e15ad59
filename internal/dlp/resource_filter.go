package dlp

import (
	"bytes"
	"slices"
	"strings"

	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

// contextualSecrets lists the detectors of the group secrets that rely on a key, a label or randomness, and
// therefore match minified code.
var contextualSecrets = []string{
	"password", "credential", "connection_string", "bearer_token", "api_key", "aws_secret_key", "random_token",
}

// An exemptPart is a part of a message in which the findings of some detectors are not replaced.
type exemptPart struct {
	match.Span
	isAppCode bool // otherwise it is a skill file or its front matter
}

// exemptResources removes the findings whose replacement would make a resource in result unusable. The code of an MCP
// App must still parse, and a host refuses a skill file that differs from its digest.
func (r *redactor) exemptResources(result rawjson.Value) {
	if len(r.Findings) == 0 {
		return
	}
	parts := r.listExemptParts(result)
	if len(parts) == 0 {
		return
	}
	slices.SortFunc(parts, func(a, b exemptPart) int { return a.Start - b.Start })
	kept := r.Findings[:0]
	for index, finding := range r.Findings {
		for len(parts) > 0 && parts[0].End <= finding.Start {
			parts = parts[1:]
		}
		if len(parts) == 0 || finding.Start < parts[0].Start || finding.End > parts[0].End {
			kept = append(kept, finding)
			continue
		}
		isExempt := r.isExemptInSkill
		if parts[0].isAppCode {
			isExempt = isExemptInAppCode
		}
		kept = append(kept, deleteFindings(&r.text, r.Findings[index:index+1], isExempt)...)
	}
	r.Findings = kept
	r.resetCursor()
}

func (r *redactor) listExemptParts(result rawjson.Value) (parts []exemptPart) {
	addPart := func(v rawjson.Value, isAppCode bool) {
		if v.Exists() {
			r.text.Acquire(2 * detect.SpanSize)
			parts = append(parts, exemptPart{r.getSpan(v), isAppCode})
		}
	}
	addResource := func(resource rawjson.Value) {
		uri := resource.Get("uri").Text()
		isAppCode := bytes.HasPrefix(uri, []byte("ui://")) && isAppMediaType(resource.Get("mimeType").Str())
		if isAppCode || bytes.HasPrefix(uri, []byte("skill://")) {
			addPart(resource.Get("text"), isAppCode)
			addPart(resource.Get("blob"), isAppCode)
		}
	}
	for resource := range result.Get("contents").Elements() {
		addResource(resource)
	}
	for block := range result.Get("content").Elements() {
		addResource(block.Get("resource"))
	}
	// Hosts compare the listed front matter with that of the file.
	addPart(result.Get("skill", "frontmatter"), false)
	for skill := range result.Get("skills").Elements() {
		addPart(skill.Get("frontmatter"), false)
	}
	return parts
}

func isAppMediaType(mediaType string) bool {
	return strings.EqualFold(strings.ReplaceAll(mediaType, " ", ""), "text/html;profile=mcp-app")
}

// isExemptInAppCode is false only for self-identifying secrets and custom detectors.
func isExemptInAppCode(_ *match.Text, f detect.Finding) bool {
	if f.Detector.Group == detect.Secrets {
		return slices.Contains(contextualSecrets, f.Detector.Name)
	}
	return f.Detector.Group != "" || f.Detector.Name == detect.FieldName
}

// isExemptInSkill is true for personal data whose action is not block. It counts such a finding, as observe does.
func (r *redactor) isExemptInSkill(text *match.Text, f detect.Finding) bool {
	if f.Detector.Group == detect.Secrets || f.Detector.Group == "" || r.selectAction(f.Detector.Name) == block {
		return false
	}
	findings := []detect.Finding{f}
	r.countFindingsAndSelectAction(findings)
	if r.collector != nil {
		r.collectValues(text, findings)
	}
	return true
}
