package capture_test

import (
	"bytes"
	"crypto/ecdh"
	"crypto/mlkem"
	"crypto/rand"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/plugin"

	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/audit/store/storetest"
)

// generateKeyPairs returns a new identity of each kind, with its recipient.
func generateKeyPairs(t *testing.T) map[age.Identity]age.Recipient {
	classic, err := age.GenerateX25519Identity() //nolint:staticcheck // the gateway accepts both kinds of key
	storetest.AssertNoError(t, err)
	hybrid, err := age.GenerateHybridIdentity()
	storetest.AssertNoError(t, err)
	return map[age.Identity]age.Recipient{classic: classic.Recipient(), hybrid: hybrid.Recipient()}
}

func TestAgeUnwrapsTheStanzasOfAnOptimizedRecipient(t *testing.T) {
	shares := map[string]bool{}
	for range 50 {
		for identity, native := range generateKeyPairs(t) {
			recipient := capture.OptimizeRecipients([]age.Recipient{native})[0]
			if recipient == native {
				t.Fatalf("%s was not replaced", native)
			}
			for range 2 {
				fileKey := []byte(rand.Text()[:16])
				stanzas, err := recipient.Wrap(fileKey)
				storetest.AssertNoError(t, err)
				if unwrapped, err := identity.Unwrap(stanzas); err != nil || !bytes.Equal(unwrapped, fileKey) {
					t.Fatalf("%s: %x, %v", native, unwrapped, err)
				}
				shares[stanzas[0].Args[0]] = true
			}
		}
	}
	storetest.AssertEqual(t, len(shares), 200) // no ephemeral secret is used twice
}

func TestOptimizedRecipientsOfBothKindsCannotBeMixed(t *testing.T) {
	recipients := capture.OptimizeRecipients(slices.Collect(maps.Values(generateKeyPairs(t))))
	if _, err := age.Encrypt(io.Discard, recipients...); err == nil {
		t.Error("a file for a post-quantum recipient was also encrypted to a classic one")
	}
}

func TestOptimizedRecipientRejectsALowOrderPoint(t *testing.T) {
	point, err := ecdh.X25519().NewPublicKey(make([]byte, 32))
	storetest.AssertNoError(t, err)
	postQuantumKey, err := mlkem.GenerateKey768()
	storetest.AssertNoError(t, err)
	classic, err := plugin.EncodeX25519Recipient(point) //nolint:staticcheck // the gateway accepts both kinds of key
	storetest.AssertNoError(t, err)
	hybrid, err := plugin.EncodeHybridRecipient(postQuantumKey.EncapsulationKey(), point)
	storetest.AssertNoError(t, err)
	recipients, err := age.ParseRecipients(strings.NewReader(classic + "\n" + hybrid)) //nolint:staticcheck // as above
	storetest.AssertNoError(t, err)
	for i, recipient := range capture.OptimizeRecipients(recipients) {
		if _, err := recipient.Wrap(make([]byte, 16)); err == nil {
			t.Errorf("%T: a file key was wrapped with an all-zero shared secret", recipients[i])
		}
	}
}
