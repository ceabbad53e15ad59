package chain

import "time"

// Facts holds the results of the control stages. In a dry run, the creator of the
// call supplies the fields of the stages that are not in its chain.
type Facts struct {
	// Written by the label stage.
	Labels        []string // the labels of data that the user has recently read; policy input
	LabelState    LabelState
	LabelsLostFor time.Duration // how much longer the labels stay unknown after a loss of state
	AddedLabels   []string      // the labels that the call's replies added to the user

	// Written by the pin stage.
	Pinned       bool     // the server is in the lock file; policy input
	Pin          PinState // the state of the called tool; policy input
	DriftedTools []string // the listed tools that differ from the lock file

	Approval  Approval        // written by the approval stage
	RateLimit RateLimitResult // written by the rate limit stage

	ObservedDenials []string // the rules that observe-only did not enforce; written by the stages of NewObserver
}

// RateLimitResult is the result of counting a call against Decision.Limits.
type RateLimitResult struct {
	Exceeded  bool     // an enforced limit denied the call
	WouldDeny []string // the rules of the exceeded limits in shadow mode
}

// LabelState says whether Facts.Labels is complete.
type LabelState uint8

// The states of a call's labels.
const (
	LabelsOff     LabelState = iota // labels are not configured
	LabelsKnown                     // Facts.Labels is complete
	LabelsUnknown                   // the store is down, or has lost labels
)

// A PinState says how a tool compares with the lock file. It is "" for a server that is not in the file.
type PinState string

// The states of a pinned server's tool.
const (
	PinLocked     PinState = "locked"
	PinChanged    PinState = "changed"
	PinNew        PinState = "new"
	PinUnverified PinState = "unverified" // tools/list failed
)

// A Limit is a rate limit that policy applies to a call.
type Limit struct {
	Rule     string   `json:"rule"`
	Calls    int      `json:"calls"`
	Seconds  float64  `json:"seconds"`
	By       []string `json:"by"` // user, server or tool
	Shadow   bool     `json:"shadow,omitempty"`
	Message  string   `json:"-"`
	Acquired bool     `json:"-"` // the call holds a token; written by the rate limit stage
}

// Period returns Seconds as a duration.
func (l *Limit) Period() time.Duration { return time.Duration(l.Seconds * float64(time.Second)) }

// An Approval identifies the approval request that a call created or matched.
type Approval struct {
	ID        string
	DecidedBy string // the approver, or "" while it is pending
	Denied    bool   // the approver denied it

	// Spent is the encoded ticket that the call consumed, or nil. The approval stage restores it if the call is not sent.
	Spent []byte
}
