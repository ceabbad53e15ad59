#include "textflag.h"

// MATCH_INDEX clears in Y2 the groups that reject the byte at this index of each window. It leaves the bytes in Y0.
#define MATCH_INDEX(index, low, high) \
	VMOVDQU index(SI)(CX*1), Y0 \
	VPSHUFB Y0, low, Y1         \
	VPAND   Y1, Y2, Y2          \
	VPSRLW  $4, Y0, Y1          \
	VPAND   Y1, Y5, Y1          \
	VPSHUFB Y1, high, Y1        \
	VPAND   Y1, Y2, Y2

// func skipBlocks(f *nibbleFilter, text []byte) int
TEXT ·skipBlocks(SB), NOSPLIT, $0-40
	MOVQ f+0(FP), AX
	MOVQ text_base+8(FP), SI
	MOVQ text_len+16(FP), DI
	SUBQ $35, DI            // the last offset at which 32 windows fit
	XORQ CX, CX             // the offset of the block

	VBROADCASTI128 0(AX), Y6
	VBROADCASTI128 16(AX), Y7
	VBROADCASTI128 32(AX), Y8
	VBROADCASTI128 48(AX), Y9
	VBROADCASTI128 64(AX), Y10
	VBROADCASTI128 80(AX), Y11
	VBROADCASTI128 96(AX), Y12
	VBROADCASTI128 112(AX), Y13
	MOVL           $0x0F, AX
	VMOVD          AX, X5
	VPBROADCASTB   X5, Y5
	VPXOR          Y4, Y4, Y4

nextBlock:
	CMPQ      CX, DI
	JGT       done
	VPCMPEQB  Y2, Y2, Y2
	MATCH_INDEX(0, Y6, Y7)
	MATCH_INDEX(1, Y8, Y9)
	MATCH_INDEX(2, Y10, Y11)
	MATCH_INDEX(3, Y12, Y13)
	VPOR      (SI)(CX*1), Y0, Y0
	VPMOVMSKB Y0, AX
	TESTL     AX, AX
	JNZ       done             // a non-ASCII byte
	VPCMPEQB  Y2, Y4, Y2
	VPMOVMSKB Y2, AX
	XORL      $0xFFFFFFFF, AX
	JNZ       candidate
	ADDQ      $32, CX
	JMP       nextBlock

candidate:
	BSFL AX, AX
	ADDQ AX, CX

done:
	VZEROUPPER
	MOVQ CX, ret+32(FP)
	RET
