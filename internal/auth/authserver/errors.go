package authserver

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
)

// The error codes of RFC 6749, 7591 and 8707.
const (
	codeAccessDenied     = "access_denied"
	codeInvalidClient    = "invalid_client"
	codeInvalidGrant     = "invalid_grant"
	codeInvalidMetadata  = "invalid_client_metadata"
	codeInvalidRedirect  = "invalid_redirect_uri"
	codeInvalidRequest   = "invalid_request"
	codeInvalidTarget    = "invalid_target"
	codeUnavailable      = "temporarily_unavailable"
	codeUnsupportedGrant = "unsupported_grant_type"
	codeUnsupportedType  = "unsupported_response_type"
)

// An oauthError is an error response to a client.
type oauthError struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func (e *oauthError) Error() string { return e.Description }

func newError(code, format string, args ...any) *oauthError {
	return &oauthError{code, fmt.Sprintf(format, args...)}
}

// convertError returns err if it is an *oauthError. Any other error comes from the store, and is only logged.
func (s *Server) convertError(err error) *oauthError {
	if known, ok := errors.AsType[*oauthError](err); ok {
		return known
	}
	s.options.Log.Error("the authorization server cannot use the state store", "error", err)
	return newError(codeUnavailable, "the gateway's state store is unavailable or full; retry later")
}

func (s *Server) writeError(w http.ResponseWriter, err error) {
	response, status := s.convertError(err), http.StatusBadRequest
	switch response.Code {
	case codeInvalidClient:
		status = http.StatusUnauthorized
		w.Header().Set("WWW-Authenticate", `Basic realm="MCP Guardian"`)
	case codeUnavailable:
		status = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "5")
	}
	writeJSON(w, status, response)
}

// checkSingleValues rejects a repeated parameter (RFC 6749, section 3.1).
func checkSingleValues(parameters url.Values) error {
	for _, values := range parameters {
		if len(values) > 1 {
			return newError(codeInvalidRequest, "a parameter appears more than once")
		}
	}
	return nil
}
