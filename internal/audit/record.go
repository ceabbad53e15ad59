// Package audit defines the audit record and the chain stage that builds one for each call. Package store writes the
// records to disk, package export ships them, and package query reads and verifies them.
package audit

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"mcp-guardian/internal/chain"
)

// Version is the format version of records and state files. Adding a field keeps it; changing a field's meaning
// increments it.
const Version = 1

// Kind is the type of a record.
type Kind string

// The kinds of record.
const (
	KindCall    Kind = "call"
	KindReload  Kind = "reload"
	KindAdmin   Kind = "admin"
	KindProcess Kind = "process" // a server's process was replaced, and its state lost
	KindToken   Kind = "token"   // a browser signed in or out, or a client's tokens were issued, refreshed or revoked
	KindGrant   Kind = "grant"   // a user's grant for a server was created or ended
	KindPrune   Kind = "prune"   // the gateway deleted old segments
	KindRepair  Kind = "repair"  // the gateway removed a torn line
	KindDamage  Kind = "damage"  // the gateway knows that the log or other stored state may be incomplete
	KindSummary Kind = "summary" // counts calls that have no record of their own
)

// A Record is one line of the log. A new field must also be added to BodyEncoder, export/elastic/template.json and
// docs/audit.md; tests check all three.
type Record struct {
	Version       int       `json:"version"`
	ID            string    `json:"id"` // unique among all replicas
	Timestamp     time.Time `json:"timestamp"`
	Kind          Kind      `json:"kind"`
	TraceID       string    `json:"traceId"`
	SessionID     string    `json:"sessionId"`
	UserID        string    `json:"userId"`
	ServerID      string    `json:"serverId"`
	Method        string    `json:"method"`
	ParamsSummary string    `json:"paramsSummary"`
	ResultSummary string    `json:"resultSummary"`
	PolicyBlocked bool      `json:"policyBlocked"`
	PolicyRule    Rule      `json:"policyRule"`
	DLPRedacted   bool      `json:"dlpRedacted"`
	DurationMs    int64     `json:"durationMs"`

	Outcome      chain.Outcome `json:"outcome"`
	Forwarded    bool          `json:"forwarded"`
	UserVerified bool          `json:"userVerified"`

	Tool          string   `json:"tool,omitempty"`
	Endpoint      string   `json:"endpoint,omitempty"`
	Issuer        string   `json:"issuer,omitempty"`
	Subject       string   `json:"subject,omitempty"`
	ClientID      string   `json:"clientId,omitempty"`
	Roles         []string `json:"roles,omitempty"`
	Scopes        []string `json:"scopes,omitempty"`
	ClientAddress string   `json:"clientAddress,omitempty"`
	Protocol      string   `json:"protocolVersion,omitempty"`
	Replica       string   `json:"replica,omitempty"`
	SpanID        string   `json:"spanId,omitempty"`

	PolicyRevision string         `json:"policyRevision,omitempty"`
	WouldDeny      []string       `json:"wouldDeny,omitempty"`
	ReadLabels     []string       `json:"readLabels,omitempty"`
	Replay         jsontext.Value `json:"replay,omitzero"`

	Rewrites        []string `json:"rewrites,omitempty"`
	WouldRewrite    []string `json:"wouldRewrite,omitempty"`
	RewrittenParams string   `json:"rewrittenParams,omitempty"`

	AddedLabels  []string       `json:"addedLabels,omitempty"`
	Pin          chain.PinState `json:"pin,omitempty"`
	DriftedTools []string       `json:"driftedTools,omitempty"`
	ApprovalID   string         `json:"approvalId,omitempty"`
	Approver     string         `json:"approver,omitempty"`

	ErrorCode       int       `json:"errorCode,omitzero"`
	ReplySize       int       `json:"replySize,omitzero"`
	RequestFindings []Finding `json:"requestFindings,omitempty"`
	ReplyFindings   []Finding `json:"replyFindings,omitempty"`

	SQLTables     []string `json:"sqlTables,omitempty"`
	ValueHashes   []string `json:"valueHashes,omitempty"`   // see Hasher.BindValueHash
	ReplyDigest   string   `json:"replyDigest,omitempty"`   // see Hasher.DigestReply
	ParamsCapture string   `json:"paramsCapture,omitempty"` // see capture.Store.Write
	ResultCapture string   `json:"resultCapture,omitempty"`

	ValuesTruncated bool   `json:"valuesCut,omitzero"` // ValueHashes is incomplete
	ParamsTruncated bool   `json:"paramsCut,omitzero"` // also when capture left the params out
	ParamsRedacted  bool   `json:"paramsRedacted,omitzero"`
	FieldsTruncated bool   `json:"fieldsCut,omitzero"` // a name or a list was truncated
	Detail          string `json:"detail,omitempty"`
	Count           int    `json:"count,omitzero"` // of the calls in a summary

	// The signature trailer, which package store appends.
	Seq  uint64 `json:"seq"`
	Key  string `json:"key"`
	Prev string `json:"prev"`
	Hash string `json:"hash"`

	// Line is the record as it is stored, without its newline.
	Line []byte `json:"-"`
}

// A Finding counts the matches of one detector.
type Finding struct {
	Detector string `json:"detector"`
	Count    int    `json:"count"`
}

// A Rule is the name of a policy rule. The empty one is null in JSON.
type Rule string

var errNotRecord = errors.New("this line is not an audit record")

// DecodeRecord parses line, which the record retains as Line. Its errors never quote line.
func DecodeRecord(line []byte) (*Record, error) {
	r := &Record{Line: line}
	err := json.Unmarshal(line, r)
	switch {
	case r.Version > Version:
		return nil, UnsupportedVersionError(r.Version)
	case err != nil || r.Version < 1:
		return nil, errNotRecord
	}
	return r, nil
}

// An UnsupportedVersionError is a format version above Version.
type UnsupportedVersionError int

func (v UnsupportedVersionError) Error() string {
	return fmt.Sprintf("format %d is from a later release of mcp-guardian; use that release", int(v))
}

// IsUnsupportedVersion reports whether err wraps an UnsupportedVersionError.
func IsUnsupportedVersion(err error) bool {
	_, newer := errors.AsType[UnsupportedVersionError](err)
	return newer
}
