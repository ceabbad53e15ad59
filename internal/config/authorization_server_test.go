package config_test

import (
	"fmt"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
)

func TestInvalidAuthorizationServerSettingsNameTheirCause(t *testing.T) {
	const format = `guardian:
  public-url: https://mcp.example.com
  auth:
    oidc: {issuer: "https://login.example.com", client-id: web}
    authorization-server: {enabled: true, %s}`
	const client = "{client-id: editor, redirect-uris: ['cursor://editor/callback']}"
	for settings, expected := range map[string]string{
		"redirect-schemes: [Cursor], clients: [" + client + "]":                "<nil>",
		"clients: [" + client + "]":                                            "the scheme cursor is not in",
		"redirect-schemes: cursor, clients: [" + client + ", " + client + "]":  "listed twice",
		"clients: [{client-id: a, redirect-uris: 'http://app.example.com/'}]":  "needs https://",
		"clients: [{client-id: a}]":                                            "needs redirect-uris",
		"clients: [{redirect-uris: 'http://localhost/'}]":                      "needs client-id",
		"clients: [{client-id: a, client-secret: '', redirect-uris: 'a://b'}]": "client-secret is empty",
		"redirect-schemes: [JavaScript]":                                       "not an application's private scheme",
		"redirect-schemes: ['cursor://']":                                      "not an application's private scheme",
		"access-token-lifetime: 25h":                                           "between 1s and",
		"refresh-token-lifetime: 1m":                                           "at least access-token-lifetime",
		"metadata-documents: {hosts: []}":                                      "full host names",
		"metadata-documents: {hosts: ['*.example.com']}":                       "full host names",
	} {
		_, err := config.Parse("g.yaml", fmt.Appendf(nil, format, settings))
		if !strings.Contains(fmt.Sprint(err), expected) || err != nil && !strings.HasPrefix(err.Error(), "g.yaml:5:") {
			t.Errorf("%s: got %v, expected %s", settings, err, expected)
		}
	}
}
