package chain

import "slices"

// Decision is the result of evaluating the policy for a call. Later stages record
// their results in Facts; IsBlocked, NeedsApproval and ListShadowDenials combine both.
type Decision struct {
	Revision  string   // the revision of the evaluated policy
	Rule      string   // the rule that denied the call or requires approval, else ""
	Blocked   bool     // the policy denied the call, or withheld its response
	Approval  bool     // the policy requires another person's approval
	Reason    string   // why it requires approval
	WouldDeny []string // the rules in shadow mode that would have denied the call or required approval
	Limits    []Limit  // the rate limits that apply to the call
	Tables    []string // the tables of the call's SQL, sorted; nil unless the policy reads input.sql and all are known

	Rewrites       []string // the rules that changed the call's arguments
	WouldRewrite   []string // the rules in shadow mode that would have changed them
	OriginalParams []byte   // the params before the rewrites, or nil without any; not redacted
	Notice         string   // the text that tells the caller of the rewrites

	// Replay is a JSON object with the inputs that policy replay needs and the
	// audit record lacks. It holds no payload.
	Replay string
}

// IsBlocked reports whether the policy, an approver or a rate limit denied the call.
func (c *Call) IsBlocked() bool {
	return c.Decision.Blocked || c.Facts.Approval.Denied || c.Facts.RateLimit.Exceeded
}

// NeedsApproval reports whether the policy requires an approval that the call has not consumed.
func (c *Call) NeedsApproval() bool { return c.Decision.Approval && c.Facts.Approval.Spent == nil }

// ListShadowDenials returns the rules in shadow mode that would have stopped the call,
// including exceeded rate limits and those of observe-only. The caller must not modify the result.
func (c *Call) ListShadowDenials() []string {
	rules := slices.Clip(c.Decision.WouldDeny)
	for _, rule := range slices.Concat(c.Facts.RateLimit.WouldDeny, c.Facts.ObservedDenials) {
		if !slices.Contains(rules, rule) {
			rules = append(rules, rule)
		}
	}
	return rules
}
