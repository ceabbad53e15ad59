package suggest

import (
	"encoding/json"
	"maps"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dryrun"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/protocol/rawjson"
)

// A Case is a request and its expected decision under the suggested policy.
type Case struct {
	Name    string
	Request dryrun.Request
	Expect  config.Action
	Rule    string
}

// maxCaseCandidates bounds the samples of a rule that are tried as its allowed case.
const maxCaseCandidates = 10

// BuildCases returns, for each rule, a recorded call that it allows and variants of that call that the policy denies.
// isReproducible reports whether the suggested policy decides a case as expected. Other cases are omitted:
// another rule can decide the recorded call, or allow a variant.
func (s *Suggestion) BuildCases(isReproducible func(*Case) bool) (cases []Case) {
	for _, r := range s.rules {
		for _, recorded := range r.samples[:min(len(r.samples), maxCaseCandidates)] {
			allowed := Case{r.name + " allows a recorded call", r.buildRequest(&recorded), config.Allow, r.name}
			if !isReproducible(&allowed) {
				continue
			}
			cases = append(cases, allowed)
			for _, denied := range s.listDeniedVariants(r, allowed.Request) {
				if isReproducible(&denied) {
					cases = append(cases, denied)
				}
			}
			break
		}
	}
	return cases
}

func (r *rule) buildRequest(recorded *sampleCall) dryrun.Request {
	request := dryrun.Request{Server: r.server}
	if recorded.role != "" {
		request.User.Roles = []string{recorded.role}
	}
	if recorded.role != "" || recorded.userID != chain.NewAnonymousUser().ID {
		request.User.ID, request.Client = recorded.userID, recorded.clientID
	}
	if r.parent != nil && r.parent.rule.Claims != nil { // the log has no claims
		claims := map[string]string{}
		for name, values := range r.parent.rule.Claims {
			claims[name] = values[0]
		}
		request.User.Claims, _ = json.Marshal(claims) // strings always encode
	}
	if r.kind != kindTool {
		request.Method, request.Params = recorded.method, recorded.params
		return request
	}
	params, _ := rawjson.Parse(recorded.params, rawjson.Limits{}) // parseCall has parsed it
	request.Tool, request.Arguments = recorded.target, params.Get("arguments").Raw()
	return request
}

// listDeniedVariants returns copies of allowed that each violate one condition of r.
func (s *Suggestion) listDeniedVariants(r *rule, allowed dryrun.Request) (variants []Case) {
	add := func(what string, request dryrun.Request) {
		variants = append(variants, Case{r.name + " does not allow " + what, request, config.Deny, rules.DefaultRule})
	}
	var arguments map[string]json.RawMessage
	_ = json.Unmarshal(allowed.Arguments, &arguments) // stays nil if the call has no arguments
	addArgument := func(what, name, text string) {
		if arguments[name] == nil {
			return
		}
		changed, request := maps.Clone(arguments), allowed
		changed[name] = rawjson.AppendQuoted(nil, text)
		request.Arguments, _ = json.Marshal(changed) // every member is valid JSON
		add(what, request)
	}
	otherUser := allowed
	otherUser.User = dryrun.User{ID: "unlisted-user", Roles: []string{"unlisted-role"}}
	add("another user and role", otherUser)
	for _, test := range r.arguments {
		addArgument("another "+test.name, test.name, "/unlisted")
	}
	for _, declared := range s.cfg.Servers[r.server].SQL {
		if r.sql != nil && len(declared.Argument) == 1 && arguments[declared.Argument[0]] != nil {
			addArgument("another table", declared.Argument[0], "SELECT * FROM unlisted_table")
			break
		}
	}
	return variants
}
