package audit

import (
	"cmp"
	"time"

	"mcp-guardian/internal/chain"
)

// An Event is an audited occurrence other than a call, such as a reload.
type Event struct {
	Kind          Kind
	Action        string        // such as "approve"; recorded as method
	Actor         string        // recorded as userId
	User          *chain.User   // replaces Actor if the actor was authenticated by a token
	ClientAddress string        // of the actor
	Server        string        // the ID of the affected server
	Revision      string        // of the policy that is active after the event
	Outcome       chain.Outcome // the zero value means success
	Detail        string        // must not contain a payload
}

// FillRecord sets the fields of r that describe e, truncated to their limits, and the current time.
func (e Event) FillRecord(r *Record) {
	r.Timestamp, r.Kind, r.Outcome = time.Now(), e.Kind, cmp.Or(e.Outcome, chain.Succeeded)
	r.Method, r.UserID, r.ServerID = r.truncateField(e.Action), r.truncateField(e.Actor), r.truncateField(e.Server)
	r.ClientAddress, r.PolicyRevision = r.truncateField(e.ClientAddress), r.truncateField(e.Revision)
	r.Detail = TruncateUTF8(e.Detail, MaxResultBytes)
	if e.User != nil {
		r.setUser(e.User)
	}
}
