// Package gmac computes AES-GMAC tags with a nonce of zeros, for use as a universal hash. With a constant nonce, one
// disclosed tag would allow forgeries, so tags must stay secret.
//
// Every tag equals that of crypto/cipher, which computes it unless the message is a whole block and the CPU has
// 256-bit carry-less multiplication.
package gmac

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
)

const (
	// BlockSize is the message size in bytes that has a vector kernel.
	BlockSize = 4 << 10

	elementSize  = 16
	elementCount = BlockSize / elementSize
)

// A Key computes tags. It is safe for concurrent use.
type Key struct {
	aead  cipher.AEAD
	nonce [12]byte

	// The tag of a block is zeroTag plus the sum of its elements, each multiplied by its coefficient.
	zeroTag      element
	coefficients *[elementCount]element // nil if the CPU cannot run the kernel
}

// An element of GF(2^128) is 16 bytes as a big-endian integer, whose highest bit is the constant term.
type element struct{ low, high uint64 }

func (a element) add(b element) element { return element{a.low ^ b.low, a.high ^ b.high} }

// NewKey returns the Key for an AES-256 key.
func NewKey(key [32]byte) *Key {
	block, _ := aes.NewCipher(key[:]) // fails only on a wrong key size
	k := new(Key)
	k.aead, _ = cipher.NewGCM(block)
	if !hasVectorKernel {
		return k
	}

	message := make([]byte, BlockSize)
	computeTag := func() element {
		tag := k.aead.Seal(nil, k.nonce[:], nil, message)
		return element{binary.BigEndian.Uint64(tag[8:]), binary.BigEndian.Uint64(tag)}
	}
	k.zeroTag, k.coefficients = computeTag(), new([elementCount]element)
	for i := range k.coefficients {
		message[i*elementSize] = 0x80 // the element 1
		k.coefficients[i] = computeTag().add(k.zeroTag)
		message[i*elementSize] = 0
	}
	return k
}

// AppendTag appends the tag of message to dst.
func (k *Key) AppendTag(dst, message []byte) []byte {
	if len(message) == BlockSize && k.coefficients != nil {
		tag := sumProducts((*[BlockSize]byte)(message), k.coefficients).add(k.zeroTag)
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, tag.high), tag.low)
	}
	return k.aead.Seal(dst, k.nonce[:], nil, message)
}
