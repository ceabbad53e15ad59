package chain

import (
	"testing"
	"time"
)

func TestRetryAdviceDependsOnDelivery(t *testing.T) {
	refusal := &Refusal{Code: CodeLimit, Message: "No budget", RetryHint: RetryLater, RetryAfter: time.Second}
	call := new(Call)
	assertError := func(expectedMessage, expectedData string) {
		t.Helper()
		actual := refusal.BuildResponse([]byte("1"), call).Error
		if !actual.Get("message").EqualsString(expectedMessage) || string(actual.Get("data").Raw()) != expectedData {
			t.Errorf("got %s, expected %q with %s", actual.Raw(), expectedMessage, expectedData)
		}
	}
	ctx := TrackDelivery(t.Context(), call)
	BeginWrite(UntrackDelivery(ctx))
	BeginWrite(ctx).MarkNotWritten()
	assertError("No budget. The call has not run. Try again later.", `{"callStatus":"not_run","retryAfterSeconds":1}`)

	BeginWrite(ctx)
	BeginWrite(ctx).MarkNotWritten() // a failed second attempt does not undo the first
	assertError("No budget. "+deliveryTexts[MaybeReceived].sentence, `{"callStatus":"may_have_run"}`)

	call.MarkAnswered()
	assertError("No budget. The call has run.", `{"callStatus":"ran"}`)
}
