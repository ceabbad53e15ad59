package policy

import (
	"encoding/json/v2"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/secretrule"
	"mcp-guardian/internal/protocol/rawjson"
)

// ReplayMetadata is the content of Decision.Replay: the data that package replay needs in addition to the audit
// record. If the record's params are truncated or redacted, it also stores the extracted facts that contain no payload
// text. The JSON keys are a stored format.
type ReplayMetadata struct {
	Version     int           `json:"v"`
	Action      config.Action `json:"action"`
	LabelsKnown bool          `json:"labels,omitzero"` // the record lists all of the user's labels

	FactConfigDigests

	Incomplete bool `json:"unread,omitzero"` // the request exceeded a limit, so its facts are incomplete

	KeywordsDigest string   `json:"searched,omitempty"` // Stage.KeywordsDigest
	Keywords       []string `json:"keywords,omitempty"`

	SQLDigest string `json:"read,omitempty"` // Stage.SQLDigest
	RecordedSQL

	// ClaimArguments maps each claim that a rewrite read to the path of an argument that holds its value.
	ClaimArguments map[string][]string `json:"claimArguments,omitempty"`
	Response       *ResponseMetadata   `json:"response,omitempty"` // nil unless response rules were evaluated
}

// ResponseMetadata is the input and the result of the response rules for one call.
type ResponseMetadata struct {
	ResponseFacts
	HasDistinctCounts bool `json:"counted,omitzero"` // Findings was computed
	IsForAnyTool      bool `json:"anyTool,omitzero"` // the gateway did not know the request
	IsWithheld        bool `json:"withheld,omitzero"`
}

// appendResponseMetadata returns metadata, an encoded ReplayMetadata or "", with its Response set.
func (s *Stage) appendResponseMetadata(metadata string, facts *ResponseFacts, isForAnyTool, isWithheld bool) string {
	if metadata == "" {
		return ""
	}
	response := ResponseMetadata{*facts, s.requirements.ResponseFindings, isForAnyTool, isWithheld}
	encoded, _ := json.Marshal(&response, json.Deterministic(true)) // numbers and detector names always encode
	return strings.TrimSuffix(metadata, "}") + `,"response":` + string(encoded) + "}"
}

// FactConfigDigests identifies the configuration that produced a call's findings and labels. Recorded facts are valid
// only for a policy with equal digests. Each digest is "" for the default configuration.
type FactConfigDigests struct {
	Detection string `json:"detected,omitempty"` // the DLP detectors of the call's server
	Labels    string `json:"labelled,omitempty"` // the label sources of all servers, and labels.window
}

// computeFactConfigDigests returns the digests by server id. The key "" has those of a server that is not in cfg.
func computeFactConfigDigests(cfg *config.Config) map[string]FactConfigDigests {
	type source struct {
		Detected string
		Labels   []config.Label
		Tools    map[config.Glob][]config.Label
	}
	other := computeDetectionDigest(&cfg.DLP, &config.ServerRedaction{})
	all, sources := map[string]FactConfigDigests{"": {Detection: other}}, map[string]source{}
	for id, server := range cfg.Servers {
		detected := computeDetectionDigest(&cfg.DLP, &server.DLP)
		all[id] = FactConfigDigests{Detection: detected}
		if detected != other || server.DeclaredLabels() != nil {
			sources[id] = source{detected, server.Labels, server.ToolLabels}
		}
	}
	labelled := ""
	if len(sources) > 0 || other != "" || cfg.Labels.Has("window") {
		labelled = computeShortDigest([]any{sources, other, cfg.Labels.Window})
	}
	for id, o := range all {
		all[id] = FactConfigDigests{o.Detection, labelled}
	}
	return all
}

func computeDetectionDigest(global *config.DLP, server *config.ServerRedaction) string {
	settings := map[string][][]string{}
	add := func(level string, r *config.Redaction) {
		lists := [][]string{r.Detectors, r.Enable, r.Disable, r.Fields, r.Allow}
		if r.Has("detectors") || len(slices.Concat(lists...)) > 0 {
			settings[level] = lists
		}
	}
	add("gateway", &global.Redaction)
	add("server", &server.Redaction)
	for tool, r := range server.Tools {
		add("tool "+tool, &r)
	}
	for _, custom := range global.Custom {
		settings["custom"] = append(settings["custom"], []string{custom.Name, custom.Regex})
	}
	imported, _ := secretrule.ImportFiles(global.Import) // source.Load has reported any error
	for _, rule := range imported {
		settings["import"] = append(settings["import"], []string{rule.ID, rule.Expression})
	}
	if len(settings) == 0 {
		return ""
	}
	return computeShortDigest(settings)
}

// GetFactConfigDigests returns the digests of the configuration that applies to server.
func (s *Stage) GetFactConfigDigests(server string) FactConfigDigests {
	if o, known := s.factConfigDigests[server]; known {
		return o
	}
	return s.factConfigDigests[""]
}

const (
	// ReplayMetadataVersion is the ReplayMetadata.Version that this release writes and reads.
	ReplayMetadataVersion = 1
	// maxReplayMetadataSize bounds the encoded bytes. Larger metadata is written without extracted facts.
	maxReplayMetadataSize = 1024
)

func (s *Stage) encodeReplayMetadata(call *chain.Call, r *Request, v Verdict) string {
	m := ReplayMetadata{
		Version: ReplayMetadataVersion, Action: v.Action, LabelsKnown: call.Facts.LabelState == chain.LabelsKnown,
		FactConfigDigests: s.GetFactConfigDigests(call.Server), Incomplete: r.err != nil,
	}
	if !m.LabelsKnown {
		m.Labels = ""
	}
	if v.rewriter != nil {
		m.ClaimArguments = v.rewriter.claimPaths
	}
	if call.Scan.ParamsTruncated || call.Scan.ParamsRedacted || m.ClaimArguments != nil {
		full := m
		if r.hasKeywords {
			full.KeywordsDigest, full.Keywords = s.keywordsDigest, r.keywords
		}
		if r.sql != nil {
			full.SQLDigest, full.RecordedSQL = s.sqlDigest, newRecordedSQL(r.sql)
		}
		if encoded, err := json.Marshal(&full, json.Deterministic(true)); err == nil && len(encoded) <= maxReplayMetadataSize {
			return string(encoded)
		}
	}
	return m.marshalWithoutFacts()
}

// marshalWithoutFacts encodes m without its extracted facts. It runs for every call, so it avoids reflection.
func (m *ReplayMetadata) marshalWithoutFacts() string {
	if m.Action == config.Allow && !m.LabelsKnown && !m.Incomplete && m.Detection == "" {
		return `{"v":1,"action":"ALLOW"}`
	}
	text := append(append(make([]byte, 0, 128), `{"v":1,"action":"`...), m.Action...)
	text = append(text, '"')
	if m.LabelsKnown {
		text = append(text, `,"labels":true`...)
	}
	if m.Detection != "" {
		text = rawjson.AppendQuoted(append(text, `,"detected":`...), m.Detection)
	}
	if m.Labels != "" {
		text = rawjson.AppendQuoted(append(text, `,"labelled":`...), m.Labels)
	}
	if m.Incomplete {
		text = append(text, `,"unread":true`...)
	}
	return string(append(text, '}'))
}
