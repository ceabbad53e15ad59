package chain

import "time"

// A User is a caller as a verified token describes them. It is shared between
// all requests with that token and never changes.
type User struct {
	// Key identifies the person, as issuer and subject. Sessions, processes,
	// tokens and counters belong to it.
	Key      string
	ID       string // shown as userId, and as user.id in policy
	Issuer   string // "" for the anonymous user
	Subject  string
	ClientID string   // the OAuth client
	Audience []string // the token's aud claim
	// Resource is the URL to which the gateway's authorization server bound the token. It is "" for a provider's
	// token. If it is set, Audience and Claims are those of the provider's token at sign-in.
	Resource string
	FamilyID string // the sign-in from which the gateway issued the token; "" for a provider's token
	Roles    []string
	Scopes   []string
	Claims   []byte    // a JSON object, or nil
	Expires  time.Time // zero for the anonymous user

	// SubjectToken is the provider's access token inside a token that the gateway issued. It is a secret, and is
	// set only if a server needs it for a token exchange.
	SubjectToken string `json:"-"`
}

// NewAnonymousUser returns the user that every caller is when no issuer is configured.
func NewAnonymousUser() *User { return &User{Key: "anonymous", ID: "anonymous"} }

// IsVerified reports whether u comes from a verified token.
func (u *User) IsVerified() bool { return u.Issuer != "" }

// UnidentifiedKey is the User.Key of a caller whose request was rejected before authentication succeeded.
// It differs from the anonymous user's key, so that such requests consume none of that user's budgets.
const UnidentifiedKey = "unidentified"

// NewUnidentifiedUser returns the User for a request that was rejected before authentication succeeded.
func NewUnidentifiedUser() *User {
	user := NewAnonymousUser()
	user.Key = UnidentifiedKey
	return user
}
