package aggregate

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"
)

const (
	nameSeparator = "__"
	maxNameLength = 64
	// nameHashLength is the number of base32 digits that end a shortened name: 60 bits.
	nameHashLength = 12
	// maxServerStemLength leaves most of a shortened name to the tool's own name.
	maxServerStemLength = 20

	// resourceScheme wraps the URIs whose scheme has no meaning to hosts.
	resourceScheme = "mcp://"
	// idSeparator follows the server id in task ids, request ids and request states. No server id contains it.
	idSeparator = ":"
)

// QualifyName returns the name under which an endpoint lists a server's tool or prompt. It is
// <server>__<name> if that matches [A-Za-z0-9_-]{1,64} and splits at its first "__" into the same
// two parts. Otherwise it is a shortened name, which has no "__" and so never equals that form.
func QualifyName(serverID, name string) string {
	qualified := serverID + nameSeparator + name
	isReversible := strings.Index(qualified, nameSeparator) == len(serverID)
	if isReversible && len(qualified) <= maxNameLength && !strings.ContainsFunc(qualified, isInvalidNameRune) {
		return qualified
	}
	hash := sha256.Sum256([]byte(serverID + "\x00" + name))
	stem := sanitizeName(serverID, maxServerStemLength) + "_" + name
	suffix := strings.ToLower(base32.StdEncoding.EncodeToString(hash[:])[:nameHashLength])
	return sanitizeName(stem, maxNameLength-nameHashLength-1) + "_" + suffix
}

func isInvalidNameRune(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-'
}

// sanitizeName joins the valid words of name with single underscores, up to maxLength bytes.
func sanitizeName(name string, maxLength int) string {
	words := strings.FieldsFunc(name, func(r rune) bool { return r == '_' || isInvalidNameRune(r) })
	joined := strings.Join(words, "_")
	return strings.TrimSuffix(joined[:min(len(joined), maxLength)], "_")
}

// preservedSchemes select a host's behaviour, so a qualified URI keeps them.
var preservedSchemes = [...]string{"ui://", "skill://"}

// qualifyURI returns the endpoint's URI for a server's URI or URI template. It only inserts a
// prefix, so that it commutes with template expansion and with relative references.
func qualifyURI(serverID, uri string) string {
	for _, scheme := range preservedSchemes {
		if rest, found := strings.CutPrefix(uri, scheme); found {
			return scheme + serverID + "/" + rest
		}
	}
	return resourceScheme + serverID + "/" + uri
}

// splitURI reverses qualifyURI. It returns an empty serverID for any other URI.
func splitURI(qualified string) (serverID, uri string) {
	scheme, rest, _ := strings.Cut(qualified, "://")
	serverID, uri, found := strings.Cut(rest, "/")
	switch scheme += "://"; {
	case !found:
	case scheme == resourceScheme:
		return serverID, uri
	case scheme == preservedSchemes[0] || scheme == preservedSchemes[1]:
		return serverID, scheme + uri
	}
	return "", ""
}

func qualifyID(serverID, id string) string { return serverID + idSeparator + id }

// splitID reverses qualifyID. It returns an empty serverID for any other id.
func splitID(qualified string) (serverID, id string) {
	serverID, id, found := strings.Cut(qualified, idSeparator)
	if !found {
		return "", ""
	}
	return serverID, id
}
