package source

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/secretrule"
	"mcp-guardian/internal/policy/sql"
)

// checkNames rejects Rego that tests input.keywords, input.sql.statements, input.findings or input.labels for a value
// that the gateway never produces.
func (s *CompiledPolicy) checkNames() error {
	var keywords []string
	for _, k := range s.Settings.Keywords {
		keywords = append(keywords, k.Name())
	}
	if pos, name := s.findUnknownLiteral("input.keywords", keywords); pos != nil {
		return pos.Errorf("the keyword %q is not declared, so it is never searched for; add it to policy.keywords", name)
	}
	if pos, name := s.findUnknownLiteral("input.sql.statements", sql.ListStatementKinds()); pos != nil {
		return pos.Errorf("%q is not a kind of statement; %s", name, config.SuggestName(name, sql.ListStatementKinds()))
	}
	return cmp.Or(s.checkFindings(), s.checkLabels())
}

// checkLabels rejects an undefined label. It skips a configuration without servers, which only compiles a policy for
// other gateways.
func (s *CompiledPolicy) checkLabels() error {
	var known []string
	for _, id := range s.cfg.ServerIDs() {
		known = append(known, s.cfg.Servers[id].DeclaredLabels()...)
	}
	known = append(known, s.ListFindingNames()...)
	pos, name := s.findUnknownLiteral("input.labels", known)
	if pos == nil || len(s.cfg.Servers) == 0 {
		return nil
	}
	s.traceToYAML(pos, "labels", func(rule *config.Rule) bool { return slices.Contains(rule.Labels, name) })
	problem := fmt.Sprintf("no server, tool or DLP detector defines the label %q; %s", name, config.SuggestName(name, known))
	if s.cfg.Policy.Bundle != nil && pos.File != s.cfg.File { // a bundle may serve gateways with other servers
		s.addWarning(*pos, "%s", problem)
		return nil
	}
	return pos.Errorf("%s", problem)
}

// ListFindingNames returns the names of the DLP detectors and of their groups.
func (s *CompiledPolicy) ListFindingNames() []string {
	return append(slices.Sorted(maps.Keys(s.Detectors)), detect.Secrets, detect.PII, detect.Personal)
}

func (s *CompiledPolicy) checkFindings() error {
	known := s.ListFindingNames()
	pos, name := s.findUnknownLiteral("input.findings", known)
	if pos == nil {
		return nil
	}
	s.traceToYAML(pos, "findings", func(rule *config.Rule) bool { return slices.Contains(rule.Findings, name) })
	return pos.Errorf("%q is neither a DLP detector nor a group of them; %s", name, config.SuggestName(name, known))
}

// traceToYAML sets pos to the position of key in the last YAML rule that satisfies isSource, if there is one.
func (s *CompiledPolicy) traceToYAML(pos *config.Pos, key string, isSource func(*config.Rule) bool) {
	for _, rule := range s.cfg.Policy.Rules {
		if isSource(&rule) {
			*pos = rule.At(key)
		}
	}
}

// mapDetectorGroups maps the name of each DLP detector to its group, or to "" if it has none.
func mapDetectorGroups(cfg *config.Config) (map[string]string, error) {
	imported, err := secretrule.ImportFiles(cfg.DLP.Import)
	if err != nil {
		return nil, cfg.DLP.At("import").Errorf("%v", err)
	}
	groups := map[string]string{detect.FieldName: ""}
	for _, d := range detect.ListBuiltinDetectors() {
		groups[d.Name] = d.Group
	}
	for _, rule := range imported {
		groups[rule.DetectorName()] = detect.Secrets
	}
	for _, custom := range cfg.DLP.Custom {
		groups[custom.Name] = ""
	}
	return groups, nil
}
