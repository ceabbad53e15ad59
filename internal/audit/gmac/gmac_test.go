package gmac

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"math/rand/v2"
	"testing"
)

func TestTagsEqualThoseOfTheStandardLibrary(t *testing.T) { checkRandomKeys(t) }

func TestKeyHasNoCoefficientsWithoutTheKernel(t *testing.T) {
	defer func(original bool) { hasVectorKernel = original }(hasVectorKernel)
	hasVectorKernel = false
	if NewKey([32]byte{}).coefficients != nil {
		t.Error("NewKey computed coefficients although hasVectorKernel is false")
	}
	checkRandomKeys(t)
}

// checkRandomKeys compares the tags of random keys and messages with those of crypto/cipher.
func checkRandomKeys(t *testing.T) {
	t.Helper()
	random := rand.NewChaCha8([32]byte{})
	for range 20 {
		var secret [32]byte
		_, _ = random.Read(secret[:])
		block, _ := aes.NewCipher(secret[:])
		reference, _ := cipher.NewGCM(block)
		key := NewKey(secret)
		checkTag := func(message []byte) {
			t.Helper()
			got, expected := key.AppendTag([]byte("prefix"), message), reference.Seal([]byte("prefix"), make([]byte, 12), nil, message)
			if !bytes.Equal(got, expected) {
				t.Fatalf("key %x, message %x: got %x, expected %x", secret, message, got, expected)
			}
		}
		checkTag(make([]byte, BlockSize))
		checkTag(bytes.Repeat([]byte{0xFF}, BlockSize))
		data := make([]byte, 2*BlockSize)
		_, _ = random.Read(data)
		for offset := range 64 {
			for _, size := range []int{offset, BlockSize - 1, BlockSize, BlockSize + 1} {
				checkTag(data[offset:][:size])
			}
		}
	}
}
