package source

import (
	"encoding/json"

	"github.com/open-policy-agent/opa/v1/util"

	"mcp-guardian/internal/policy/rules"
)

// checklistsKey is the key below data.guardian at which a compiled policy stores its checklists.
const checklistsKey = "checklists"

// ListChecklists returns the checklists of the policy's YAML rules. A policy that an earlier release compiled has none.
func (s *CompiledPolicy) ListChecklists() []rules.Checklist {
	if s.compiledChecklists != nil {
		return s.compiledChecklists
	}
	return rules.ListChecklists(&s.cfg.Policy)
}

// loadCompiledChecklists moves the checklists out of guardian, which is data.guardian, so that a compiled policy has
// the revision of its source.
func (s *CompiledPolicy) loadCompiledChecklists(guardian map[string]any) error {
	err := json.Unmarshal(util.MustMarshalJSON(guardian[checklistsKey]), &s.compiledChecklists)
	if err != nil {
		return s.cfg.Policy.Errorf(`data.guardian.%s is reserved for the output of "policy compile" and is invalid; `+
			"remove it or compile again", checklistsKey)
	}
	delete(guardian, checklistsKey)
	return nil
}
