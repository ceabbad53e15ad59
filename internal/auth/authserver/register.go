package authserver

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"mcp-guardian/internal/auth/authserver/client"
)

// handleRegistration serves RFC 7591. It stores and audits nothing, so anonymous callers can fill neither the store
// nor the log.
func (s *Server) handleRegistration(w http.ResponseWriter, r *http.Request) {
	var requested client.Metadata
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodySize))
	if err != nil || json.Unmarshal(body, &requested) != nil {
		s.writeError(w, newError(codeInvalidMetadata,
			"expected a JSON object of at most %d bytes with the fields of RFC 7591", maxBodySize))
		return
	}
	registration, err := s.clients.RegisterClient(&requested)
	switch {
	case errors.Is(err, client.ErrRedirectURI):
		s.writeError(w, newError(codeInvalidRedirect, "%v", err))
	case err != nil:
		s.writeError(w, newError(codeInvalidMetadata, "%v", err))
	default:
		writeJSON(w, http.StatusCreated, registration)
	}
}
