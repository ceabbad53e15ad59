package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dryrun"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/replay"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A caseWriter converts replayed calls to a case file for "policy test".
type caseWriter struct {
	file             string
	includeUnchanged bool

	text         bytes.Buffer
	seen         map[string]bool
	omittedCount int
}

const maxSavedCases = 1000

func (s *caseWriter) validateFlags() error {
	if s.file == "" && s.includeUnchanged {
		return errors.New("--all goes with --save")
	}
	if _, err := os.Lstat(s.file); err == nil {
		return fmt.Errorf("%s exists; give --save a new file", s.file)
	}
	s.seen = map[string]bool{}
	return nil
}

func (s *caseWriter) addCase(ctx context.Context, r *policyEvaluator, recorded *replay.RecordedCall, oldAction config.Action, verdict *policy.Verdict) {
	if s.file == "" || verdict.Action == "" || verdict.Action == oldAction && !s.includeUnchanged {
		return
	}
	c := &policyCase{Server: recorded.Server, Labels: recorded.Facts.Labels, Pin: config.PinState(recorded.Facts.Pin), Expect: verdict.Action, Rule: verdict.Rule}
	if recorded.User.IsVerified() {
		c.User = dryrun.User{ID: recorded.User.ID, Roles: recorded.User.Roles, Scopes: recorded.User.Scopes}
		c.Client = recorded.User.ClientID
	}
	params, _ := rawjson.Parse([]byte(recorded.Params), rawjson.Limits{})
	if recorded.Method == mcp.CallTool {
		c.Tool, c.Arguments = recorded.Tool, params.Get("arguments").Raw()
	} else {
		c.Method, c.Params = recorded.Method, params.Raw()
	}
	if recorded.ReplySize > 0 && r.policy.Requirements().Responses {
		c.Response, _ = json.Marshal(recorded.GetResponseFacts()) // numbers and detector names always encode
	}
	key, _ := json.Marshal(c) // the raw JSON fields are valid
	if s.seen[string(key)] {
		return
	}
	// Redaction or truncation can change the decision, so a case is saved only if it reproduces it.
	if c.Time = recorded.Time.Truncate(time.Second); len(s.seen) >= maxSavedCases || recorded.Truncated || !r.isReproducible(ctx, c) {
		s.omittedCount++
		return
	}
	name := fmt.Sprintf("%d: %s by %s, was %s", len(s.seen)+1, cmp.Or(c.Tool, c.Method), recorded.User.ID, oldAction)
	fields, _ := json.Marshal(c)
	text, err := formatCaseYAML(name, fields)
	if err != nil {
		s.omittedCount++
		return
	}
	s.seen[string(key)] = true
	s.text.WriteString("\n" + text)
}

func (r *policyEvaluator) isReproducible(ctx context.Context, c *policyCase) bool {
	message, err := c.BuildMessage()
	if err != nil {
		return false
	}
	explanation, err := r.ExplainMessage(ctx, &c.Request, message)
	return err == nil && c.describeMismatch(explanation) == ""
}

// formatCaseYAML returns one case, with each member of the JSON object fields on a line of its own.
func formatCaseYAML(name string, fields []byte) (string, error) {
	object, err := rawjson.Parse(fields, rawjson.Limits{})
	if err != nil {
		return "", err
	}
	body := convertJSONToYAML(object)
	body.Style = 0
	for i := 0; i < len(body.Content); i += 2 {
		body.Content[i].Style = 0
	}
	key := &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: name}
	return config.FormatYAML(&yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, body}})
}

// convertJSONToYAML returns v in flow style. Numbers keep their digits.
func convertJSONToYAML(v rawjson.Value) *yaml.Node {
	node := &yaml.Node{Style: yaml.FlowStyle}
	switch v.Kind() {
	case rawjson.String:
		return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: v.Str()}
	case rawjson.Array:
		node.Kind = yaml.SequenceNode
		for item := range v.Elements() {
			node.Content = append(node.Content, convertJSONToYAML(item))
		}
	case rawjson.Object:
		node.Kind = yaml.MappingNode
		for key, value := range v.Members() {
			node.Content = append(node.Content, convertJSONToYAML(key), convertJSONToYAML(value))
		}
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: string(v.Raw())}
	}
	return node
}

func (s *caseWriter) writeFile(messages io.Writer) error {
	if s.file == "" {
		return nil
	}
	if s.omittedCount > 0 {
		fmt.Fprintf(messages, "%d calls were not saved: they are truncated, redacted, depend on claims or are over the limit of %d cases.\n", s.omittedCount, maxSavedCases)
	}
	if len(s.seen) == 0 {
		fmt.Fprintln(messages, "There are no cases to save.")
		return nil
	}
	if err := createFile(s.file, "# Calls from the audit log, with the decisions that they got in a replay.\n"+s.text.String(), 0o600); err != nil {
		return err
	}
	fmt.Fprintf(messages, "Saved %d cases to %s.\n", len(s.seen), s.file)
	return nil
}
