package upstream

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
)

func newBearerFilter(token string) *tokenFilter {
	return newTokenFilter(&config.Credential{Header: "Authorization"}, http.Header{"Authorization": {"Bearer " + token}})
}

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func TestAnEchoedTokenIsMaskedInEachEncoding(t *testing.T) {
	const alphabet = "abcXYZ019-._~+/="
	random := rand.New(rand.NewPCG(1, 2))
	escapeJSON := strings.NewReplacer("/", `\/`, "+", `\u002B`, "=", `\u003d`).Replace
	for range 2000 {
		token := "a"
		for range minFilteredLength + random.IntN(100) {
			token += string(alphabet[random.IntN(len(alphabet))])
		}
		token += "Z"
		escaped := `"` + escapeJSON(token) + `"`
		partial := token[:random.IntN(len(token))]
		for _, text := range []string{quoteJSON(token), quoteJSON(url.QueryEscape(token)), escaped, quoteJSON(quoteJSON(escaped))} {
			masked := newBearerFilter(token).maskString(`["` + partial + `",` + text + `]`)
			rest, hasPartial := strings.CutPrefix(masked, `["`+partial+`",`)
			rest = strings.Trim(strings.Replace(rest, tokenMarker, "", 1), `"\*]`)
			if !hasPartial || rest != "" || !json.Valid([]byte(masked)) {
				t.Fatalf("the token %s in %s became %s", token, text, masked)
			}
		}
	}
}

// DLP and clients must still be able to decode the text around the token.
func TestAnEchoedTokenIsMaskedInBase64ThatStaysValid(t *testing.T) {
	escapeJSON := strings.NewReplacer("/", `\/`, "+", `\u002B`).Replace
	for _, token := range []string{"gho_16C7e42F292c6912E7710c838347Ae178B4a", "a~~~b/+c.d-ef", "a???b/+c.d-efg", "twelve-bytes"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			for _, prefix := range []string{"", "t", "t=", "Bearer "} {
				const suffix = "\nPASSWORD=another-secret"
				// At most two bytes of the token remain, and the mask has neither quotes nor control characters.
				expected := regexp.MustCompile(fmt.Sprintf(`^%s(?:|%.1[2]s|%.2[2]s)[(-?]+%s$`, prefix, token, suffix))
				text := prefix + token + suffix
				quoted := quoteJSON(encoding.EncodeToString([]byte(text)))
				for _, message := range []string{quoted, escapeJSON(quoted)} {
					var masked string
					jsonErr := json.Unmarshal([]byte(newBearerFilter(token).maskString(message)), &masked)
					decoded, err := encoding.DecodeString(masked)
					if jsonErr != nil || err != nil || len(decoded) != len(text) || !expected.Match(decoded) {
						t.Errorf("%s became %s, which decodes to %q: %v", message, masked, decoded, errors.Join(jsonErr, err))
					}
				}
			}
		}
	}
}

func TestAConnectionMasksItsFirstAndLatestTokens(t *testing.T) {
	filter := newBearerFilter("first-token-value")
	for _, letter := range "abcdefgh" {
		filter.addToken(http.Header{"Authorization": {"Bearer later-token-" + string(letter)}})
	}
	masked := filter.maskString("first-token-value later-token-h")
	if strings.Contains(masked, "token") || len(filter.tokens) != maxFilteredTokens {
		t.Errorf("got %q with %d tokens", masked, len(filter.tokens))
	}
}

func FuzzMaskTokens(f *testing.F) {
	f.Add(`{"a":"abc\/def%2Bghi-jkl"}`, "abc/def+ghi-jkl")
	f.Add("a-a-a-a-a-a-a-a-a-b", "a-a-a-a-a-a-b")
	f.Fuzz(func(t *testing.T, text, token string) {
		filter := newBearerFilter(token)
		if masked := filter.maskString(text); len(masked) != len(text) {
			t.Errorf("%q became %q", text, masked)
		}
		if len(filter.tokens) == 1 && strings.Contains(filter.maskString(token), filter.tokens[0].text) &&
			!strings.Contains(tokenMarker, filter.tokens[0].text) {
			t.Errorf("%q was not masked", token)
		}
	})
}
