#include "go_asm.h"
#include "textflag.h"

#define BROADCAST(value, x) \
	MOVL         $value, AX \
	VMOVD        AX, x      \
	VPBROADCASTB x, x

// The 16 bytes from offset 16-lookBehind-n on are 0 before character n of a window, and 0xFF from it on.
DATA suffixMasks<>+0(SB)/8, $0
DATA suffixMasks<>+8(SB)/8, $0
DATA suffixMasks<>+16(SB)/8, $-1
DATA suffixMasks<>+24(SB)/8, $-1
GLOBL suffixMasks<>(SB), RODATA|NOPTR, $32

// MATCH_BYTE keeps the prefixes in result that accept character k of the window at R12. R14 is the row.
#define MATCH_BYTE(k, result) \
	MOVBLZX (const_lookBehind+k)(R12), DX \
	ANDL    (prefixRow_masks+4*const_runeHashCount*k)(R14)(DX*4), result

// REMOVE_BACKSLASH removes character CX from X3 and its bit from R14, and sets CX to the next that may start an escape.
#define REMOVE_BACKSLASH \
	NEGQ      CX                        \
	VMOVDQU   (R9)(CX*1), X0            \
	VPSRLDQ   $1, X3, X1                \
	VPBLENDVB X0, X1, X3, X3            \
	BLSRL     R14, R14                  \
	SHRL      $1, R14                   \
	MOVL      R14, CX                   \
	ORL       $(1<<const_prefixLen), CX \
	TZCNTL    CX, CX                    \
	CMPL      CX, $const_prefixLen      \
	JEQ       complete

// The first loop writes each window to the stack, with its wildcards, and the second compares it with the prefixes.
// In one loop, the chain of dependent instructions would be too long for the CPU to overlap the hits.
//
// func selectCandidatesAVX2(group *patternGroup, raw []byte, base int, hits []uint16, results *candidateBatch) uint64
TEXT ·selectCandidatesAVX2(SB), 0, $1040-80
	BROADCAST(0x5C, X4) // backslash
	BROADCAST(0x25, X5) // percent sign
	BROADCAST(0x26, X6) // ampersand
	BROADCAST(const_wildcardByte, X7)
	VPXOR X8, X8, X8
	MOVL  $0xFF00, AX
	VMOVD AX, X9 // selects the byte before the trigger
	MOVQ group+0(FP), R8
	MOVQ raw_base+8(FP), SI
	MOVQ base+32(FP), R15
	SUBQ $(const_lookAhead+const_lookBehind), R15
	MOVQ hits_base+40(FP), R10
	MOVQ hits_len+48(FP), R11
	LEAQ (R10)(R11*2), R11
	MOVQ results+64(FP), DI
	LEAQ 15(SP), R12
	ANDQ $-16, R12
	LEAQ suffixMasks<>+(16-const_lookBehind)(SB), R9

	// R13 is the number of offsets at which a window fits.
	XORL    AX, AX
	MOVQ    raw_len+16(FP), R13
	SUBQ    $(const_windowSize-1), R13
	CMOVQLT AX, R13
	JMP     condition

hit:
	MOVWLZX (R10), BX
	MOVL    BX, candidate_hit(DI) // also clears isEscape
	ADDQ    $2, R10
	ADDQ    R15, BX
	CMPQ    BX, R13
	JCC     edge
	ADDQ    SI, BX

	// Bit k of R14 is set if byte k of the window X3 may start an escape.
	VMOVDQU   (BX), X3
	VPCMPEQB  X4, X3, X0
	VPCMPEQB  X5, X3, X1
	VPCMPEQB  X6, X3, X2
	VPOR      X3, X0, X0
	VPOR      X2, X1, X1
	VPOR      X1, X0, X0
	VPMOVMSKB X0, R14

	// If one of the bytes before the trigger may, the preceding character is a wildcard.
	VPSLLW   $8, X0, X1
	VPOR     X0, X1, X1
	VPCMPGTB X1, X8, X1
	VPAND    X9, X1, X1
	VPOR     X1, X3, X3

	TESTL $(1<<(const_lookBehind+const_lookAhead)), R14
	JNZ   escapePair

plainBytes:
	SHRL   $const_lookBehind, R14
	MOVL   R14, CX
	ORL    $(1<<const_prefixLen), CX
	TZCNTL CX, CX
	MOVB   CX, candidate_read(DI)
	CMPW   const_lookBehind(BX)(CX*1), $const_escapedQuote
	JEQ    escapedQuote

wildcards:
	NEGQ  CX
	VPOR  (R9)(CX*1), X3, X3
	VPAND X7, X3, X3

store:
	VMOVDQU X3, (R12)
	ADDQ    $const_windowSize, R12
	ADDQ    $candidate__size, DI

condition:
	CMPQ R10, R11
	JCS  hit
	XORL R15, R15 // the result
	MOVQ results+64(FP), R11
	JMP  compareCondition

	// From the last hit to the first, without a branch: most hits are false, and a misprediction costs more.
compare:
	SUBQ    $const_windowSize, R12
	SUBQ    $candidate__size, DI
	MOVBLZX const_lookBehind(R12), DX
	MOVQ    patternGroup_prefixes(R8)(DX*8), R14
	MOVBLZX (const_lookBehind-1)(R12), DX
	MOVL    prefixRow_masks(R14)(DX*4), R13
	MOVL    $-1, AX
	MATCH_BYTE(1, AX)
	MATCH_BYTE(2, R13)
	MATCH_BYTE(3, AX)
	MATCH_BYTE(4, R13)
	MATCH_BYTE(5, AX)
	MATCH_BYTE(6, R13)
	MATCH_BYTE(7, AX)
	MATCH_BYTE(8, R13)
	MATCH_BYTE(9, AX)
	MATCH_BYTE(10, R13)
	MATCH_BYTE(11, AX)
	ANDL    AX, R13
	MOVL    R13, AX
	SARL    $const_classCount, AX
	ANDL    prefixRow_excluded(R14), AX
	ANDNL   R13, AX, R13
	MOVL    R13, candidate_prefixes(DI)
	MOVBLZX candidate_isEscape(DI), AX
	ORL     R13, AX
	NEGL    AX // sets the carry flag unless AX is 0
	ADCQ    R15, R15

compareCondition:
	CMPQ DI, R11
	JHI  compare
	MOVQ R15, ret+72(FP)
	RET

escapedQuote:
	CMPL CX, $const_prefixLen
	JEQ  wildcards
	REMOVE_BACKSLASH
	CMPW (const_lookBehind+1)(BX)(CX*1), $const_escapedQuote
	JNE  wildcards
	REMOVE_BACKSLASH
	JMP  wildcards

complete:
	MOVB CX, candidate_read(DI)
	JMP  wildcards

escapePair:
	MOVBLSX (const_lookBehind+const_lookAhead)(BX), AX
	MOVBLZX (const_lookBehind+const_lookAhead+1)(BX), DX
	IMULL   $111, AX
	ANDL    $0x7F, DX
	ADDL    DX, AX
	ADDL    AX, AX
	MOVWLZX AX, AX
	MOVQ    patternGroup_prefilter(R8), DX
	BTW     $const_buckets, (prefilter_pairs+const_paddingSize)(DX)(AX*8)
	SETCC   candidate_isEscape(DI)
	JMP     plainBytes

edge:
	MOVB    $1, candidate_isEscape(DI)
	VMOVDQU X7, X3
	JMP     store
