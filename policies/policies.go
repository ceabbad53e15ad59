// Package policies embeds the Rego modules that are compiled into every policy, and the
// JSON Schema of input.
package policies

import "embed"

// Core holds the package guardian, which makes the decision, and
// guardian.match, which YAML rules call.
//
//go:embed guardian/decision.rego guardian/handwritten.rego guardian/pins.rego guardian/protocol.rego
//go:embed guardian/match/arguments.rego guardian/match/claims.rego guardian/match/paths.rego
var Core embed.FS

// InputSchema is the JSON Schema of input.
//
//go:embed schema/input.json
var InputSchema string
