#include "textflag.h"

DATA highNibbleBits<>+0(SB)/8, $0x8040201008040201
DATA highNibbleBits<>+8(SB)/8, $0
GLOBL highNibbleBits<>(SB), RODATA|NOPTR, $16

DATA lowNibbleMask<>+0(SB)/4, $0x0F0F0F0F
GLOBL lowNibbleMask<>(SB), RODATA|NOPTR, $4

// For digits, upper-case and lower-case letters: the value that moves the class to the lowest signed bytes, and the
// first value above it.
DATA classRanges<>+0(SB)/8, $0x8A8A8A8A50505050
DATA classRanges<>+8(SB)/8, $0x9A9A9A9A3F3F3F3F
DATA classRanges<>+16(SB)/8, $0x9A9A9A9A1F1F1F1F
GLOBL classRanges<>(SB), RODATA|NOPTR, $24

// LOAD_TABLES prepares CLASSIFY. AX points to runNibbles.
#define LOAD_TABLES \
	VBROADCASTI128 (AX), Y4                 \
	VBROADCASTI128 highNibbleBits<>(SB), Y5 \
	VPBROADCASTD   lowNibbleMask<>(SB), Y6  \
	VPXOR          Y7, Y7, Y7

// CLASSIFY sets bit k of result if byte k of the 32 bytes at source is not a run byte.
#define CLASSIFY(source, result) \
	VMOVDQU   source, Y0  \
	VPSRLW    $4, Y0, Y1  \
	VPAND     Y6, Y1, Y1  \
	VPSHUFB   Y0, Y4, Y0  \
	VPSHUFB   Y1, Y5, Y1  \
	VPAND     Y0, Y1, Y0  \
	VPCMPEQB  Y7, Y0, Y0  \
	VPMOVMSKB Y0, result

// KEEP_RUNS clears each bit of AX unless the bit that is shift positions higher is set too.
#define KEEP_RUNS(shift) \
	SHRXQ shift, AX, DX \
	ANDQ  DX, AX

// func findRunAVX2(raw []byte, nibbles *[16]byte) (offset int, found bool)
TEXT ·findRunAVX2(SB), NOSPLIT, $0-41
	MOVQ raw_base+0(FP), SI
	MOVQ raw_len+8(FP), CX
	MOVQ nibbles+24(FP), AX
	LOAD_TABLES
	MOVL $1, R10
	MOVL $2, R11
	MOVL $4, R12
	MOVL $8, R13
	XORL BX, BX
	XORL R9, R9 // the number of run bytes before offset BX
	SUBQ $64, CX
	MOVB $1, found+40(FP)

loop:
	PREFETCHT0 2048(SI)(BX*1) // a large text has left the L2 cache since the prefilter read it
	CLASSIFY((SI)(BX*1), AX)
	CLASSIFY(32(SI)(BX*1), DX)
	SHLQ       $32, DX
	ORQ        DX, AX
	TZCNTQ     AX, DX
	ADDL       R9, DX
	CMPL       DX, $16
	JGE        done
	LZCNTQ     AX, R9
	NOTQ       AX
	KEEP_RUNS(R10)
	KEEP_RUNS(R11)
	KEEP_RUNS(R12)
	KEEP_RUNS(R13)
	JNZ        inside
	ADDQ       $64, BX
	CMPQ       BX, CX
	JLE        loop
	MOVB       $0, found+40(FP)
	JMP        done

inside:
	TZCNTQ AX, AX
	ADDQ   AX, BX
	XORL   R9, R9

done:
	SUBQ R9, BX
	MOVQ BX, offset+32(FP)
	VZEROUPPER
	RET

// COUNT_CLASS adds to R9 the counter of class n of classRanges for each of the first DX bytes of Y2 that is in it.
#define COUNT_CLASS(n) \
	VPBROADCASTD classRanges<>+(8*n)(SB), Y0   \
	VPBROADCASTD classRanges<>+(8*n+4)(SB), Y1 \
	VPADDB       Y2, Y0, Y0                    \
	VPCMPGTB     Y0, Y1, Y0                    \
	VPMOVMSKB    Y0, AX                        \
	BZHIL        DX, AX, AX                    \
	POPCNTL      AX, AX                        \
	SHLQ         $(16*n), AX                   \
	ADDQ         AX, R9

// func measureRunAVX2(raw []byte, nibbles *[16]byte) (length int, counters uint64, isComplete bool)
TEXT ·measureRunAVX2(SB), NOSPLIT, $0-49
	MOVQ raw_base+0(FP), SI
	MOVQ raw_len+8(FP), CX
	MOVQ nibbles+24(FP), AX
	LOAD_TABLES
	XORL BX, BX   // the length
	XORL R9, R9   // the counters
	SUBQ $32, CX
	MOVB $0, isComplete+48(FP)

loop:
	CMPQ    BX, CX
	JGT     done
	VMOVDQU (SI)(BX*1), Y2
	CLASSIFY(Y2, DX)
	TZCNTL  DX, DX
	COUNT_CLASS(0)
	COUNT_CLASS(1)
	COUNT_CLASS(2)
	ADDQ    DX, BX
	CMPL    DX, $32
	JEQ     loop
	MOVB    $1, isComplete+48(FP)

done:
	MOVQ BX, length+32(FP)
	MOVQ R9, counters+40(FP)
	VZEROUPPER
	RET
