package detect

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/protocol/rawjson"
)

func TestLocalPartAgreesWithRegexp(t *testing.T) {
	const domain = "@example.com"
	reference := regexp.MustCompile(`(?:\b(?:[a-zA-Z]{1,20}[._])?[oOdD]')?[\w` + latin + `][\w.+` + latin + `-]{0,63}` + domain)
	sc := NewScanner([]*Detector{findBuiltinDetector(t, "email")})
	piece := rapid.SampledFrom([]string{
		"a", "o", "D", "1", "_", ".", "+", "-", "'", "o'", ".d'", "é", "ł", "×", " ", "\n", `"`, "邮", strings.Repeat("x", 19), strings.Repeat("é", 30),
	})
	rapid.Check(t, func(rt *rapid.T) {
		text := strings.Join(rapid.SliceOfN(piece, 0, 12).Draw(rt, "pieces"), "") + domain
		expected := reference.ReplaceAllString(text, "«$0»")
		if got := markFindings(sc, []byte(text), false); got != expected {
			rt.Fatalf("got %s, expected %s", got, expected)
		}
		if got := markFindings(sc, rawjson.Quote(text), true); got != string(rawjson.Quote(expected)) {
			rt.Fatalf("in JSON: got %s, expected %s", got, expected)
		}
	})
}

// The boundary between joined addresses is ambiguous, so only a separator may remain outside the findings.
func TestJoinedAddressesAreCovered(t *testing.T) {
	sc := NewScanner(ListBuiltinDetectors())
	local := rapid.SampledFrom([]string{
		"ann", "info", "bob.li", "john.q.smith.jr", "bob_smith", "bob+tag", "12345", "josé", "sean.brien-x", strings.Repeat("long", 15),
	})
	domain := rapid.SampledFrom([]string{"example.com", "mail.example.co.uk", "163.com", "corp.internal", "my-shop.de"})
	separator := rapid.SampledFrom([]string{"", "-", ".", "/", "_", "+", "--", ","})
	rapid.Check(t, func(rt *rapid.T) {
		var text string
		var addresses []span
		for range rapid.IntRange(2, 4).Draw(rt, "address count") {
			if text != "" {
				text += separator.Draw(rt, "separator")
			}
			start := len(text)
			text += local.Draw(rt, "local") + "@" + domain.Draw(rt, "domain")
			addresses = append(addresses, span{Start: start, End: len(text)})
		}
		uncovered := []byte(text)
		for _, f := range sc.ScanText(Input{Raw: []byte(text)}, nil).Findings {
			copy(uncovered[f.Start:], strings.Repeat("*", f.Len()))
		}
		for _, address := range addresses {
			if strings.Trim(string(uncovered[address.Start:address.End]), "*.-") != "" {
				rt.Fatalf("the findings in %s leave %s", text, uncovered)
			}
		}
	})
}

func TestMaskOfJoinedAddressesShowsOnlyTheLastDomain(t *testing.T) {
	const expected = "a***@example.org"
	if got := findBuiltinDetector(t, "email").MaskValue("ann@example.combob@example.org"); got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}

func TestMaskOmitsTheWordAttachedToAnAddress(t *testing.T) {
	for address, expected := range map[string]string{
		"ann@example.com4111111111111111":          "a***@example.com",
		"ann@example.com4111111111111111.Call":     "a***@example.com",
		"ann@example.fr4111111111111111.Call":      "a***@example.fr",
		"ann@example.com-4111-1111-1111-1111.Call": "a***@example.com",
		"ann@example.com.13912340001.Call":         "a***@example.com",
		"ann@example.comEMP-12.Call":               "a***@example.com",
		"ann@12306.cn":                             "a***@12306.cn",
		"ann@example.co.ukEMP-123456":              "a***@example.co.uk",
		"ann@net2.Example.COM":                     "a***@net2.Example.COM",
	} {
		if got := maskEmail(address); got != expected {
			t.Errorf("%s: got %s, expected %s", address, got, expected)
		}
	}
}

func TestKotlinLabelIsNotAnAddressWithAnAttachedWord(t *testing.T) {
	sc := NewScanner(ListBuiltinDetectors())
	for _, sample := range []string{
		"withContext(this@Repository.ioDispatcher)", "id = this@Account.orgId",
		"«this@example.com»", "«mathis@example.comPhone»", "«this@example.comPhone»", "«this@example.com13812345678»",
	} {
		checkSample(t, sc, sample)
	}
}

func findBuiltinDetector(t *testing.T, name string) *Detector {
	t.Helper()
	for _, d := range ListBuiltinDetectors() {
		if d.Name == name {
			return d
		}
	}
	t.Fatalf("no detector is named %s", name)
	return nil
}
