#include "go_asm.h"
#include "textflag.h"

DATA byteReversal<>+0(SB)/8, $0x08090A0B0C0D0E0F
DATA byteReversal<>+8(SB)/8, $0x0001020304050607
GLOBL byteReversal<>(SB), RODATA|NOPTR, $16

// STORE_SUM stores the sum of the two elements in y, whose lower half is x, in a field of the result.
#define STORE_SUM(y, x, field) \
	VEXTRACTI128 $1, y, X0 \
	VPXOR        X0, x, X0 \
	VMOVDQU      X0, field(DI)

// func sumPartialProducts(block *[BlockSize]byte, coefficients *[elementCount]element, result *partialProducts)
TEXT ·sumPartialProducts(SB), NOSPLIT, $0-24
	MOVQ           block+0(FP), SI
	MOVQ           coefficients+8(FP), DX
	MOVQ           result+16(FP), DI
	VBROADCASTI128 byteReversal<>(SB), Y4
	VPXOR          Y5, Y5, Y5
	VPXOR          Y6, Y6, Y6
	VPXOR          Y7, Y7, Y7
	XORL           BX, BX

	// Y0 holds two elements, and Y1 their coefficients.
loop:
	VMOVDQU    (SI)(BX*1), Y0
	VPSHUFB    Y4, Y0, Y0
	VMOVDQU    (DX)(BX*1), Y1
	VPCLMULQDQ $0x00, Y1, Y0, Y2
	VPCLMULQDQ $0x11, Y1, Y0, Y3
	VPXOR      Y2, Y5, Y5
	VPXOR      Y3, Y6, Y6

	// The halves of Y2 become the sum of an element's halves, and the sum of its coefficient's.
	VPUNPCKLQDQ Y1, Y0, Y2
	VPUNPCKHQDQ Y1, Y0, Y3
	VPXOR       Y3, Y2, Y2
	VPCLMULQDQ  $0x10, Y2, Y2, Y2
	VPXOR       Y2, Y7, Y7
	ADDL        $32, BX
	CMPL        BX, $const_BlockSize
	JCS         loop

	STORE_SUM(Y5, X5, partialProducts_lows)
	STORE_SUM(Y6, X6, partialProducts_highs)
	STORE_SUM(Y7, X7, partialProducts_sums)
	VZEROUPPER
	RET
