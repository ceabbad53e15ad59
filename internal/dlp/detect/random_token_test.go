package detect

import "testing"

func TestRandomTokenIsFoundInARunWithAnotherFinding(t *testing.T) {
	const token, encodedEmail = "«acme_pat_" + sampleRandom + "»", "«YW5uQGV4YW1wbGUuY29t»"
	sc := NewScanner(ListBuiltinDetectors())
	checkSample(t, sc, "/users/«ann@example.com»/hooks/"+token)
	checkSample(t, sc, "/users/«ann@example.com»/hooks/"+token+" "+encodedEmail)
	checkSample(t, sc, token+"/«ghp_"+sampleLong+"» "+encodedEmail)
}

func TestProviderTokenIsNotAlsoARandomToken(t *testing.T) {
	findings := NewScanner(ListBuiltinDetectors()).ScanText(Input{Raw: []byte("npm_" + sampleLong)}, nil).Findings
	if len(findings) != 1 || findings[0].Detector.Name != "provider_token" {
		t.Errorf("got %v, expected one finding of provider_token", findings)
	}
}
