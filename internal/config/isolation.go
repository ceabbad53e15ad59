package config

// Isolation selects which callers share a stdio process or an HTTP+SSE stream.
type Isolation string

// The isolation levels.
const (
	IsolationSession Isolation = "session"
	IsolationUser    Isolation = "user"
	IsolationShared  Isolation = "shared"
)

// Choices implements Enum.
func (Isolation) Choices() []string {
	return []string{string(IsolationSession), string(IsolationUser), string(IsolationShared)}
}

// IsPooled reports whether several sessions use one process.
func (i Isolation) IsPooled() bool { return i == IsolationUser || i == IsolationShared }

// validateIsolation refuses the settings that would tie a pooled process to one of its callers.
func (s *Server) validateIsolation() error {
	position := s.At("isolation")
	switch {
	case s.Transport == Streamable && s.Has("isolation"):
		return position.Errorf("isolation applies only to stdio and HTTP+SSE servers; remove it")
	case s.Isolation.IsPooled() && s.ForwardRoots:
		return position.Errorf("isolation: %s would apply one client's roots to other sessions; "+
			"remove forward-roots or use isolation: session", s.Isolation)
	case s.Isolation == IsolationShared && s.Credential.IsPerUser():
		return position.Errorf("isolation: shared cannot be used with the per-user credential type %s; "+
			"use isolation: user", s.Credential.Type)
	case s.Isolation == IsolationShared && s.IdentityHeaders:
		return position.Errorf("isolation: shared would open the stream of all users with one user's identity-headers; " +
			"use isolation: user")
	}
	return nil
}
