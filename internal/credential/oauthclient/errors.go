package oauthclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"regexp"

	"golang.org/x/oauth2"

	"mcp-guardian/internal/config"
)

// maxQuotedLength bounds the text of a server or provider that an error quotes.
const maxQuotedLength = 200

// An Error is a failed request to a server or its provider. Its text is a clause for the user, and contains
// no token, no resolved address and no free text of a response.
type Error struct {
	Reason string
	Status int    // of the provider's error response, or 0
	Code   string // the OAuth error code in that response, or ""
}

func (e *Error) Error() string { return e.Reason }

func newError(format string, args ...any) *Error { return &Error{Reason: fmt.Sprintf(format, args...)} }

// IsGrantInvalid reports whether the provider no longer accepts the code or refresh token.
func (e *Error) IsGrantInvalid() bool {
	return e.Status < 500 && (e.Code == "invalid_grant" || e.Code == "bad_refresh_token") // the latter is GitHub's
}

// IsClientInvalid reports whether the provider no longer accepts the gateway's client.
func (e *Error) IsClientInvalid() bool {
	return e.Status < 500 && (e.Code == "invalid_client" || e.Code == "unauthorized_client")
}

var errorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)

// SanitizeErrorCode returns code if it has the form of an OAuth error code, and otherwise "".
func SanitizeErrorCode(code string) string { return errorCode.FindString(code) }

// quoteURL returns an untrusted URL in quotes, shortened and without its query.
func quoteURL(address string) string {
	return fmt.Sprintf("%.*q", maxQuotedLength, config.URL(address).Redacted())
}

// describeFailure converts the error of a request to address.
func describeFailure(address string, err error) *Error {
	if response, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		failure := &Error{Status: response.Response.StatusCode, Code: SanitizeErrorCode(response.ErrorCode)}
		failure.Reason = fmt.Sprintf("%s answered with HTTP status %d", quoteURL(address), failure.Status)
		if failure.Code != "" {
			failure.Reason += ", " + failure.Code
		}
		return failure
	}
	_, isCertificateError := errors.AsType[*tls.CertificateVerificationError](err)
	requestErr, isRequestError := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, errAddress), errors.Is(err, errPlainHTTP):
		return newError("%s is refused, because %v", quoteURL(address), findRootCause(err))
	case errors.Is(err, context.DeadlineExceeded), isRequestError && requestErr.Timeout():
		return newError("%s did not answer in time", quoteURL(address))
	case isCertificateError:
		return newError("%s has an untrusted TLS certificate (see credential.tls)", quoteURL(address))
	case isRequestError:
		return newError("%s cannot be reached", quoteURL(address))
	}
	return newError("%s sent an invalid response", quoteURL(address))
}

func findRootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
