package capture

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/cloudflare/circl/dh/x25519" //nolint:staticcheck // the gateway accepts X25519 keys
	"github.com/cloudflare/circl/hpke"
	"github.com/cloudflare/circl/kem"
	"golang.org/x/crypto/chacha20poly1305"
)

// The parts of a Bech32 string (BIP 173).
const (
	bech32Separator    = "1"
	bech32Alphabet     = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
	bech32ChecksumSize = 6
)

// fileKeySize is the size in bytes of the key that a recipient wraps.
const fileKeySize = 16

var errLowOrderPoint = errors.New("the X25519 recipient is a low-order point")

// OptimizeRecipients returns recipients that write the same stanzas in about half the time. The key agreement
// dominates the cost of a small body, and CIRCL has it in assembly. A recipient that age rejects is not replaced.
func OptimizeRecipients(recipients []age.Recipient) []age.Recipient {
	optimized := slices.Clone(recipients)
	for i, recipient := range recipients {
		if _, err := recipient.Wrap(make([]byte, fileKeySize)); err != nil {
			continue // age rejects a hybrid key with a low-order point, and CIRCL does not
		}
		switch native := recipient.(type) {
		case *age.X25519Recipient:
			if key := decodePublicKey(native.String()); len(key) == x25519.Size {
				optimized[i] = &x25519Recipient{x25519.Key(key)}
			}
		case *age.HybridRecipient:
			key, err := hpke.KEM_XWING.Scheme().UnmarshalBinaryPublicKey(decodePublicKey(native.String()))
			if err == nil {
				optimized[i] = &hybridRecipient{key}
			}
		}
	}
	return optimized
}

// decodePublicKey returns the data in the Bech32 text of a recipient, which is the only form in which age exposes it.
func decodePublicKey(text string) []byte {
	data := text[strings.LastIndex(text, bech32Separator)+1 : len(text)-bech32ChecksumSize]
	key, _ := base32.NewEncoding(bech32Alphabet).WithPadding(base32.NoPadding).DecodeString(data) // callers check its size
	return key
}

func newStanzas(stanzaType string, share, wrappedKey []byte) []*age.Stanza {
	return []*age.Stanza{{Type: stanzaType, Args: []string{base64.RawStdEncoding.EncodeToString(share)}, Body: wrappedKey}}
}

// A hybridRecipient is equivalent to age.HybridRecipient.
type hybridRecipient struct{ publicKey kem.PublicKey }

// Wrap implements age.Recipient as specified in https://c2sp.org/age#mlkem768x25519-recipient-stanza.
func (r *hybridRecipient) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	suite := hpke.NewSuite(hpke.KEM_XWING, hpke.KDF_HKDF_SHA256, hpke.AEAD_ChaCha20Poly1305)
	sender, err := suite.NewSender(r.publicKey, []byte("age-encryption.org/mlkem768x25519"))
	if err != nil {
		return nil, err
	}
	encapsulatedKey, sealer, err := sender.Setup(rand.Reader)
	if err != nil {
		return nil, err
	}
	wrappedKey, err := sealer.Seal(fileKey, nil)
	return newStanzas("mlkem768x25519", encapsulatedKey, wrappedKey), err
}

// WrapWithLabels implements age.RecipientWithLabels, so that age refuses to mix r with a classic recipient.
func (r *hybridRecipient) WrapWithLabels(fileKey []byte) ([]*age.Stanza, []string, error) {
	stanzas, err := r.Wrap(fileKey)
	return stanzas, []string{"postquantum"}, err
}

// An x25519Recipient is equivalent to age.X25519Recipient.
type x25519Recipient struct{ publicKey x25519.Key }

// Wrap implements age.Recipient as specified in https://c2sp.org/age#x25519-recipient-stanza.
func (r *x25519Recipient) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	var ephemeralSecret, ephemeralShare, sharedSecret x25519.Key
	rand.Read(ephemeralSecret[:])
	x25519.KeyGen(&ephemeralShare, &ephemeralSecret)
	if !x25519.Shared(&sharedSecret, &ephemeralSecret, &r.publicKey) {
		return nil, errLowOrderPoint
	}
	salt := slices.Concat(ephemeralShare[:], r.publicKey[:])
	wrapKey, err := hkdf.Key(sha256.New, sharedSecret[:], salt, "age-encryption.org/v1/X25519", chacha20poly1305.KeySize)
	if err != nil {
		return nil, err
	}
	aead, err := chacha20poly1305.New(wrapKey)
	if err != nil {
		return nil, err
	}
	var nonce [chacha20poly1305.NonceSize]byte // zero, because wrapKey is used once
	return newStanzas("X25519", ephemeralShare[:], aead.Seal(nil, nonce[:], fileKey, nil)), nil
}
