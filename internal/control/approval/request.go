// Package approval suspends the calls for which policy requires a second person's approval.
//
// An approval request is a ticket in the state store, keyed by an HMAC of the user and the call. A retry of the
// call therefore finds it on any replica and in any session.
package approval

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
)

// Status is the state of a request. Consumed and expired requests are deleted.
type Status string

// The states of a request.
const (
	Pending  Status = "pending"
	Approved Status = "approved"
	Denied   Status = "denied"
)

// A Request is one call that needs approval.
type Request struct {
	ID        string    `json:"id"`
	Status    Status    `json:"status"`
	UserID    string    `json:"userId"`
	Server    string    `json:"serverId"`
	Method    string    `json:"method"`
	Tool      string    `json:"tool,omitempty"`
	Rule      string    `json:"rule"`
	Reason    string    `json:"reason"`
	Labels    []string  `json:"labels,omitempty"` // the user's labels at the time of the call
	TraceID   string    `json:"traceId"`
	Created   time.Time `json:"created"`
	Expires   time.Time `json:"expires"`
	DecidedBy string    `json:"decidedBy,omitempty"`
	Comment   string    `json:"comment,omitempty"`
}

// A ticket is the stored form of a Request. Its JSON is encrypted into state.Ticket.Metadata.
type ticket struct {
	Version int    `json:"v"`
	Key     string `json:"key"`
	Owner   string `json:"owner"`          // the user's key
	Meta    []byte `json:"meta,omitempty"` // the custom _meta of the first call
	// ReservedUntil is set while a decision is being recorded. Until then the
	// ticket can be neither used nor decided by anyone else.
	ReservedUntil time.Time `json:"reservedUntil,omitzero"`
	Request

	metadata []byte // the stored bytes, for compare-and-swap
}

const ticketVersion = 1

func (t *ticket) isUndecided() bool { return t.Status == Pending || t.isReserved() }

func (t *ticket) isReserved() bool { return time.Now().Before(t.ReservedUntil) }

// encodeTicket encrypts t into a state.Ticket without a payload.
func (s *Service) encodeTicket(t *ticket) state.Ticket {
	plaintext, _ := json.Marshal(t) // strings and times always encode
	return state.Ticket{Key: t.Key, Owner: t.Owner, Metadata: s.box.Seal(plaintext), TTL: time.Until(t.Expires)}
}

// decodeTicket decrypts metadata. It returns nil if decryption fails, or if the version or key does not match.
func (s *Service) decodeTicket(key string, metadata []byte) *ticket {
	t := &ticket{metadata: metadata}
	plaintext, ok := s.box.Open(metadata)
	if !ok || json.Unmarshal(plaintext, t) != nil || t.Version != ticketVersion || t.Key != key {
		return nil
	}
	return t
}

// computeTicketKeys returns the ticket key of call under each HMAC key, starting with the active one.
func (s *Service) computeTicketKeys(call *chain.Call, params []byte, round string) []string {
	keys := make([]string, len(s.hmacKeys))
	for i, secret := range s.hmacKeys {
		mac := hmac.New(sha256.New, secret)
		fmt.Fprintf(mac, "%q %q %q %q ", call.User.Key, call.Server, call.Method, round)
		mac.Write(params)
		keys[i] = hex.EncodeToString(mac.Sum(nil))
	}
	return keys
}
