package console

import (
	"strings"
	"testing"
	"time"
)

func TestSignInCodeIsSingleUseAndExpires(t *testing.T) {
	var l SignInLink
	now := time.Now()
	issue := func() string {
		return strings.TrimPrefix(l.IssueLink("http://localhost", now), "http://localhost/#code=")
	}
	if l.redeemCode("", now) {
		t.Error("an empty code passed before there was a link")
	}
	withdrawn, code := issue(), issue()
	if l.redeemCode(withdrawn, now) || l.redeemCode("", now) || l.redeemCode(code, now.Add(signInLinkTTL)) {
		t.Error("a withdrawn, empty or expired code passed")
	}
	if !l.redeemCode(code, now) || l.redeemCode(code, now) {
		t.Error("the code did not pass exactly once")
	}
}
