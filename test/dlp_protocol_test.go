package test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

const (
	sampleGitHubToken = "ghp_" + "R4nd0mT0k3nV4lu3F0rT3st1ngPurp0s3s42"
	sampleJWT         = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0.dozjgNryP4J3jVmNHl0w5N_XgL0n3I9PlFUP0THsR8U"
)

// startResultRelay starts a gateway, and returns a function that passes a result from the server through it.
func startResultRelay(t *testing.T) (relayResult func(result string) *h.Reply) {
	t.Helper()
	results := make(chan string, 1)
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, <-results))
	})
	g := h.StartGateway(t, "servers: {mock: {url: "+url+"}}")
	return func(result string) *h.Reply {
		results <- result
		return g.CallTool("mock", "", "relay", `{}`)
	}
}

func formatResourceResult(uri, mimeType, text string) string {
	return fmt.Sprintf(`{"contents":[{"uri":%q,"mimeType":%q,"text":%s}]}`, uri, mimeType, h.EncodeJSON(text))
}

func TestAppCodeLosesOnlySelfIdentifyingSecrets(t *testing.T) {
	t.Parallel()
	const code = `<script>f({password:"hunter2"},13912340001,"` + h.Secret + `","` + sampleGitHubToken + `")</script>`
	relayResult := startResultRelay(t)
	app := formatResourceResult("ui://viewer/app.html", "text/html;profile=mcp-app", code)
	if reply := relayResult(app); string(reply.Result.Raw()) != strings.Replace(app, sampleGitHubToken, h.Marker, 1) {
		t.Errorf("the app became %v", reply)
	}
	if reply := relayResult(formatResourceResult("file:///app.html", "text/html", code)); strings.Contains(reply.Body, h.Secret) {
		t.Errorf("an ordinary page became %v", reply)
	}
}

func TestProtocolStateSurvivesRedaction(t *testing.T) {
	t.Parallel()
	relayResult := startResultRelay(t)
	for _, template := range []string{
		`{"inputRequests":{"a":{"method":"elicitation/create","params":{"mode":"url","message":"VALUE",` +
			`"url":"https://10.1.2.3/login?state=` + sampleJWT + `"}}}}`,
		`{"events":[{"eventId":"13912340001","cursor":"` + sampleJWT + `","data":{"eventId":"VALUE"}}]}`,
		`{"mode":"form","url":"VALUE"}`,
	} {
		reply := relayResult(strings.ReplaceAll(template, "VALUE", h.Secret))
		if expected := strings.ReplaceAll(template, "VALUE", h.Marker); string(reply.Result.Raw()) != expected {
			t.Errorf("got %v, expected %s", reply, expected)
		}
	}
}

func TestCompletionIsATokenThatCanBeSentBack(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		result := `{"completion":{"values":["` + h.Secret + `"]}}`
		if m.Params.Get("arguments", "to").EqualsString(h.Secret) {
			result = `{"description":"found"}`
		}
		fmt.Fprint(w, h.FormatResponse(m, result))
	})
	endpoint := h.StartGateway(t, "servers: {mail: {url: "+url+"}}").Endpoint("mail")
	const params = `{"ref":{"type":"ref/prompt","name":"draft"},"argument":{"name":"to","value":"li"}}`
	values := h.PostMessage(t, endpoint, h.FormatRequest("1", "completion/complete", params)).Result.Get("completion", "values")
	token := strings.Trim(string(values.Raw()), "[]")
	reply := h.PostMessage(t, endpoint, h.FormatRequest("2", "prompts/get", `{"name":"draft","arguments":{"to":`+token+`}}`))
	if strings.Contains(token, h.Secret) || !reply.Result.Get("description").EqualsString("found") {
		t.Errorf("%s gave %v", token, reply)
	}
}

func TestSkillIsUnchangedUnlessItHoldsASecret(t *testing.T) {
	t.Parallel()
	relayResult := startResultRelay(t)
	for _, result := range []string{
		formatResourceResult("skill://pdf/SKILL.md", "text/markdown", "Ask "+h.Secret),
		`{"skills":[{"uri":"skill://pdf/SKILL.md","frontmatter":{"author":"` + h.Secret + `"}}]}`,
	} {
		if reply := relayResult(result); string(reply.Result.Raw()) != result {
			t.Errorf("got %v, expected %s", reply, result)
		}
	}
	reply := relayResult(formatResourceResult("skill://pdf/SKILL.md", "text/markdown", "password=hunter2\n"+sampleGitHubToken))
	if strings.Count(reply.Body, h.Marker) != 2 {
		t.Errorf("got %v", reply)
	}
}

func TestRelaxedOutputSchemaAcceptsRedactedContent(t *testing.T) {
	t.Parallel()
	relayResult := startResultRelay(t)
	const email = `{"type":"string","pattern":"@"}`
	for _, c := range []struct{ schema, valid, invalid string }{
		{`{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"integer"}`, `13912340001`, `"text"`},
		{`{"$defs":{"e":` + email + `},"$ref":"#/$defs/e","maxLength":18}`, `"` + h.Secret + `"`, `"text"`},
		{
			`{"type":"object","properties":{"a":{"oneOf":[` + email + `,{"type":"null"}]},"b":{"$ref":"#/properties/a/oneOf/0"}}}`,
			`{"b":"` + h.Secret + `"}`, `{"b":"text"}`,
		},
		{
			`{"type":"object","properties":{"a":{"type":["array","integer"],"items":` + email + `},"b":{"$ref":"#/properties/a/items"}}}`,
			`{"b":"` + h.Secret + `"}`, `{"b":"text"}`,
		},
	} {
		var listing struct {
			Tools []struct{ OutputSchema jsonschema.Schema }
		}
		reply := relayResult(`{"tools":[{"name":"relay","outputSchema":` + c.schema + `}]}`)
		if err := json.Unmarshal(reply.Result.Raw(), &listing); err != nil {
			t.Fatalf("%v: %v", reply, err)
		}
		schema, err := listing.Tools[0].OutputSchema.Resolve(nil)
		if err != nil {
			t.Errorf("%v: %v", reply, err)
			continue
		}
		for content, isValid := range map[string]bool{c.valid: true, c.invalid: false} {
			var result struct{ StructuredContent any }
			if err := json.Unmarshal(relayResult(`{"structuredContent":`+content+`}`).Result.Raw(), &result); err != nil {
				t.Fatal(err)
			}
			if err := schema.Validate(result.StructuredContent); (err == nil) != isValid {
				t.Errorf("%v under %v: got %v", result.StructuredContent, reply, err)
			}
		}
	}
}

func TestSecretInASchemaIsHidden(t *testing.T) {
	t.Parallel()
	reply := startResultRelay(t)(`{"tools":[{"name":"push","inputSchema":{"type":"object","properties":{` +
		`"a":{"const":"` + sampleGitHubToken + `"},"b":{"enum":["none","` + sampleGitHubToken + `"]}}}}]}`)
	if strings.Count(reply.Body, "~GITHUB_TOKEN_g1") != 2 || !strings.Contains(reply.Body, `"none"`) {
		t.Errorf("got %v", reply)
	}
}

func TestSecretInNestedBase64IsHidden(t *testing.T) {
	t.Parallel()
	relayResult := startResultRelay(t)
	text, expected := "use "+sampleGitHubToken, "use "+h.Marker
	for depth := 1; depth <= 12; depth++ {
		text, expected = base64.StdEncoding.EncodeToString([]byte(text)), base64.StdEncoding.EncodeToString([]byte(expected))
		if got := relayResult(h.FormatTextResult(text)).Text(); got != expected {
			t.Fatalf("depth %d: got %s, expected %s", depth, got, expected)
		}
	}
}
