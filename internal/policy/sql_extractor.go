package policy

import (
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// An SQLExtractor computes input.sql for a tool call without a loaded policy.
type SQLExtractor struct{ extractor factExtractor }

// NewSQLExtractor returns an extractor for the SQL arguments that the servers of cfg declare.
func NewSQLExtractor(cfg *config.Config) *SQLExtractor {
	return &SQLExtractor{factExtractor{sqlArguments: rules.NewSettings(cfg).SQL}}
}

// ExtractFacts returns the facts of the SQL in params, the params of a tools/call request to server.
func (e *SQLExtractor) ExtractFacts(server string, params rawjson.Value) *sql.Facts {
	return e.extractor.extractSQL(NewRequest(server, mcp.CallTool, chain.NewAnonymousUser(), params, nil, chain.Facts{}))
}
