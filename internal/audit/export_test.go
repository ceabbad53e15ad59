package audit

// Limits that the tests of package audit_test use.
const (
	MaxListItems   = maxListItems
	MaxReplayBytes = maxReplayBytes
)
