package chain

import (
	"encoding/json"
	"math"
	"net/http"
	"strings"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
)

// JSON-RPC error codes that the gateway answers with. Its own lie outside the
// range -32768 to -32000, which JSON-RPC and MCP reserve.
const (
	CodeParse          = -32700
	CodeInvalidRequest = -32600
	CodeDenied         = -32602
	CodeInternal       = -32603
	CodeURLElicitation = -32042 // revision 2025-11-25: the user must open a URL first

	CodeUnauthenticated = -31001
	CodeNotFound        = -31002 // no such server or session
	CodeLimit           = -31003
	CodeUpstream        = -31004
	CodeTimeout         = -31005
	CodeUnavailable     = -31006 // the gateway is temporarily unavailable
	CodePending         = -31007
	CodeRateLimited     = -31008
	CodeStateLost       = -31009 // the server's process was replaced
	CodeNotConnected    = -31010 // the user must connect their account on the server
)

// RetryLater is the RetryHint for a transient failure of unknown duration.
const RetryLater = "Try again later."

// A Refusal is an error response that the gateway generates itself.
// It is the only kind of error whose text reaches a client.
type Refusal struct {
	Outcome Outcome
	Code    int
	// Message says what happened. It passes DLP on its way to the client and the
	// audit log, and is not for logs or spans. It must neither say whether the
	// call ran nor advise a retry: FormatMessage appends both.
	Message    string
	RetryHint  string        // appended to Message only if the call was not sent
	Rule       string        // becomes data.rule
	RetryAfter time.Duration // becomes data.retryAfterSeconds, only if the call was not sent
	Status     int           // the HTTP status; zero means 200
	Header     http.Header   // added to the HTTP response

	// IsVerbatim exempts the response from the reply stages. It must hold no text of a client or a server.
	IsVerbatim   bool
	Elicitations json.RawMessage // becomes data.elicitations
	Result       []byte          // if not nil, the response is this result instead of an error
}

func (r *Refusal) Error() string { return r.Message }

// NewDenial returns the refusal for a call that violates rule.
func NewDenial(rule, message string) *Refusal {
	return &Refusal{Outcome: Denied, Code: CodeDenied, Rule: rule, Message: message}
}

// FormatMessage returns the error message for call: Message, whether the call
// ran, and RetryHint if a retry is safe. The message of a policy denial stays
// exactly the rule's description.
func (r *Refusal) FormatMessage(call *Call) string {
	delivery := call.Delivery()
	isPolicyDenial := r.Code == CodeDenied && call.Decision.Blocked
	if isPolicyDenial && delivery == NotSent {
		return r.Message
	}
	message := strings.TrimSpace(r.Message)
	if strings.TrimRight(message, ".!?") == message {
		message += "."
	}
	if !call.IsTransportRequest {
		message += " " + deliveryTexts[delivery].sentence
	}
	if r.RetryHint != "" && delivery == NotSent {
		message += " " + r.RetryHint
	}
	return message
}

// errorData is the data member of the gateway's own errors.
type errorData struct {
	Rule       string `json:"rule,omitempty"`
	CallStatus string `json:"callStatus,omitempty"`
	TraceID    string `json:"traceId,omitempty"`
	RetryAfter int    `json:"retryAfterSeconds,omitempty"`

	Elicitations json.RawMessage `json:"elicitations,omitempty"`
}

// BuildResponse returns the JSON-RPC error with this id that reports r for call.
func (r *Refusal) BuildResponse(id []byte, call *Call) *jsonrpc.Message {
	if r.Result != nil {
		return jsonrpc.NewResult(id, r.Result)
	}
	delivery := call.Delivery()
	data := errorData{Rule: r.Rule, TraceID: call.Trace.ID, Elicitations: r.Elicitations}
	if !call.IsTransportRequest {
		data.CallStatus = deliveryTexts[delivery].callStatus
	}
	if delivery == NotSent {
		data.RetryAfter = int(math.Ceil(r.RetryAfter.Seconds()))
	}
	encoded, _ := json.Marshal(data) // r.Elicitations is valid JSON
	return jsonrpc.NewError(id, r.Code, r.FormatMessage(call), encoded)
}

// DenyWebhook returns the refusal for a webhook subscription on a server without allow-webhooks.
func DenyWebhook() *Refusal {
	return NewDenial("webhook-delivery", "Webhook delivery bypasses redaction and the audit log, and this server does not "+
		"set allow-webhooks. Use events/poll or events/stream.")
}
