package credential

import (
	"context"
	"errors"
	"net/http"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// fetchToken sends a token request. Unless request.AuthStyle is set, it authenticates the client
// with HTTP Basic and, if the provider refuses, again with form parameters.
//
// When both attempts fail it returns the first error, unless that only refused HTTP Basic.
// The oauth2 package's own detection returns the second, which hides the cause behind invalid_client.
func fetchToken(ctx context.Context, request clientcredentials.Config) (*oauth2.Token, error) {
	if request.AuthStyle != oauth2.AuthStyleAutoDetect {
		return request.Token(ctx)
	}
	request.AuthStyle = oauth2.AuthStyleInHeader
	token, basicErr := request.Token(ctx)
	refusal, isRefusal := errors.AsType[*oauth2.RetrieveError](basicErr)
	if !isRefusal || refusal.ErrorCode == "invalid_target" || refusal.ErrorCode == "invalid_scope" {
		return token, basicErr
	}
	request.AuthStyle = oauth2.AuthStyleInParams
	token, formErr := request.Token(ctx)
	if formErr == nil || isClientAuthError(basicErr) && !isClientAuthError(formErr) {
		return token, formErr
	}
	return nil, basicErr
}

// isClientAuthError reports whether err says that the provider could not authenticate the client.
func isClientAuthError(err error) bool {
	refusal, isRefusal := errors.AsType[*oauth2.RetrieveError](err)
	return isRefusal && (refusal.ErrorCode == "invalid_client" ||
		refusal.ErrorCode == "" && refusal.Response.StatusCode == http.StatusUnauthorized)
}
