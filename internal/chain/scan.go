package chain

// ScanResult is what DLP found in a call. Its texts are redacted in full, whatever
// the caller was allowed to see, so they can be stored.
type ScanResult struct {
	Request []Finding // in the arguments
	Reply   []Finding // in everything sent to the client
	Changed bool      // a message for the client was altered

	Params          string // the request's params, redacted and then truncated
	ParamsTruncated bool
	ParamsRedacted  bool   // Params differs from the policy input
	RewrittenParams string // like Params, for a call that the policy rewrote
	Result          string // the result or error, redacted and then truncated

	// Distinct counts the distinct values in the latest message to the client, by detector and by group.
	// It is nil unless dlp.Stage.EnableDistinctCounts was called and that message has a finding.
	Distinct map[string]int

	// ValueHashes holds the distinct hashes of the values in the request. See dlp.Stage.SetValueHasher.
	ValueHashes          []string
	ValueHashesTruncated bool // the request has more than dlp.MaxValueHashes distinct values

	// Restored is the exception: it holds clear values of the tokens in the
	// request, so that DLP can find them in the replies. It is never stored.
	Restored []RestoredValue `json:"-"`
}

// RestoredValue is the clear value of a DLP token in a request.
type RestoredValue struct{ Detector, Value string }

// A Finding counts the matches of one detector.
type Finding struct {
	Detector string
	Count    int
}
