package aggregate

import "slices"

// HandleGrantChange is called when a user has connected or disconnected the server serverID. It discards the
// handshakes that hold no client's state, since their results depend on the grant, and notifies that user's streams.
func (a *Aggregator) HandleGrantChange(userKey, serverID string) {
	for _, s := range slices.Concat(a.listingSessions.listSessions(), a.clientSessions.listSessions()) {
		if s.key.userKey != userKey {
			continue
		}
		s.mu.Lock()
		if known := s.members[serverID]; known != nil && known.current.isOpen() && (s.isListing() || known.current.ID == "") {
			s.dropMemberLocked(known.current)
		}
		s.mu.Unlock()
		if !s.isListing() {
			s.notifyChanges(allChanges)
		}
	}
}

// isAwaitingGrant reports whether names is the list of a member that the user has not connected. It does not show
// which names the member has, so a call must go on, and ask the user to connect.
func isAwaitingGrant(member *Member, kind *listKind, names *catalog) bool {
	if !member.Credential.IsOAuth() || names == nil {
		return false
	}
	_, hasConnectTool := names.findEntry(QualifyName(member.ID, "connect"))
	return len(names.entries) == 1 && hasConnectTool || len(names.entries) == 0 && kind != toolList
}
