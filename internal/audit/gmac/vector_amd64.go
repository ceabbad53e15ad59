package gmac

import "golang.org/x/sys/cpu"

var hasVectorKernel = cpu.X86.HasAVX2 && cpu.X86.HasVPCLMULQDQ

// partialProducts holds sums of the three carry-less products of Karatsuba's method: those of the low halves, of the
// high halves, and of the sums of both halves.
type partialProducts struct{ lows, highs, sums element }

//go:noescape
func sumPartialProducts(block *[BlockSize]byte, coefficients *[elementCount]element, result *partialProducts)

// sumProducts returns the sum of each element of block times its coefficient. It requires hasVectorKernel.
func sumProducts(block *[BlockSize]byte, coefficients *[elementCount]element) element {
	var p partialProducts
	sumPartialProducts(block, coefficients, &p)
	middle := p.sums.add(p.lows).add(p.highs)
	return reduceProduct(p.lows.low, p.lows.high^middle.low, p.highs.low^middle.high, p.highs.high)
}

// reduceProduct reduces a carry-less product of two elements, whose lowest word is w0, modulo
// x^128 + x^7 + x^2 + x + 1.
func reduceProduct(w0, w1, w2, w3 uint64) element {
	// The product has 255 bits, and its constant term belongs in bit 255.
	w0, w1, w2, w3 = w0<<1, w1<<1|w0>>63, w2<<1|w1>>63, w3<<1|w2>>63
	w2 ^= w0 ^ w0>>1 ^ w0>>2 ^ w0>>7
	w1 ^= w0<<63 ^ w0<<62 ^ w0<<57
	w3 ^= w1 ^ w1>>1 ^ w1>>2 ^ w1>>7
	w2 ^= w1<<63 ^ w1<<62 ^ w1<<57
	return element{w2, w3}
}
