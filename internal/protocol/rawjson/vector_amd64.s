#include "go_asm.h"
#include "textflag.h"

// A byte's class is the AND of the entries for its two nibbles. Bits 0 to 3 mark the bytes that may follow a
// backslash: 0x22 and 0x2F; 0x5C; 0x62, 0x66 and 0x6E; 0x72, 0x74 and 0x75. Bits 4 and 5 mark hexadecimal digits.
DATA lowNibbleClasses<>+0(SB)/8, $0x10343838303D3010
DATA lowNibbleClasses<>+8(SB)/8, $0x0104000200001010
GLOBL lowNibbleClasses<>(SB), RODATA|NOPTR, $16

DATA highNibbleClasses<>+0(SB)/8, $0x0824022010010000
DATA highNibbleClasses<>+8(SB)/8, $0
GLOBL highNibbleClasses<>(SB), RODATA|NOPTR, $16

// shortEscapeClasses is lowNibbleClasses without u and the hexadecimal digits.
DATA shortEscapeClasses<>+0(SB)/8, $0x00040008000D0000
DATA shortEscapeClasses<>+8(SB)/8, $0x0104000200000000
GLOBL shortEscapeClasses<>(SB), RODATA|NOPTR, $16

DATA constants<>+0(SB)/8, $0x0000300F1F755C22
GLOBL constants<>(SB), RODATA|NOPTR, $8

// SELECT_ESCAPES sets result to the backslashes of the mask AX that start an escape, which are every second one of a
// run. R9 is 1 if the first byte is escaped. R11 holds alternating bits, which the subtraction inverts in each run.
#define SELECT_ESCAPES(result) \
	ANDNQ AX, R9, AX         \
	LEAQ  (AX)(AX*1), result \
	ORQ   R11, result        \
	SUBQ  AX, result         \
	XORQ  R11, result        \
	ANDQ  AX, result

// FIND_ESCAPES sets BX to the backslashes of Y0 that start an escape, and adds the bytes after them to R9. Y7 holds
// backslashes. Bit n of each mask describes byte n of a block, and the bits from 32 on carry into the next block.
#define FIND_ESCAPES \
	VPCMPEQB  Y0, Y7, Y1 \
	VPMOVMSKB Y1, AX     \
	SELECT_ESCAPES(BX)   \
	LEAQ      (R9)(BX*2), R9

// CLASSIFY_BLOCK sets a bit of backslashes for each backslash of source, one of stops for each quote and control
// character, and one of unusual for each byte that does not form an escape of two bytes with a backslash.
#define CLASSIFY_BLOCK(source, backslashes, stops, unusual) \
	VMOVDQU   source, Y0      \
	VPCMPEQB  Y0, Y7, Y1      \
	VPMOVMSKB Y1, backslashes \
	VPMINUB   Y0, Y9, Y1      \
	VPCMPEQB  Y0, Y1, Y1      \
	VPCMPEQB  Y0, Y6, Y2      \
	VPOR      Y1, Y2, Y1      \
	VPMOVMSKB Y1, stops       \
	VPSRLW    $4, Y0, Y1      \
	VPAND     Y1, Y10, Y1     \
	VPSHUFB   Y1, Y13, Y1     \
	VPSHUFB   Y0, Y14, Y2     \
	VPAND     Y1, Y2, Y2      \
	VPCMPEQB  Y2, Y5, Y1      \
	VPMOVMSKB Y1, unusual

// func skipValidBlocks(src []byte, i int) int
TEXT ·skipValidBlocks(SB), NOSPLIT, $0-40
	MOVQ src_base+0(FP), SI
	MOVQ src_len+8(FP), DI
	SUBQ $32, DI            // the last offset at which a block fits
	MOVQ i+24(FP), CX       // the offset of the block
	XORQ R9, R9             // the bytes that follow the backslash of an escape
	XORQ R10, R10           // the bytes that must be hexadecimal digits
	MOVQ $0xAAAAAAAAAAAAAAAA, R11

	VPBROADCASTB constants<>+0(SB), Y6 // quote
	VPBROADCASTB constants<>+1(SB), Y7 // backslash
	VPBROADCASTB constants<>+3(SB), Y9 // the last control character

plainBlock:
	CMPQ      CX, DI
	JGT       done
	VMOVDQU   (SI)(CX*1), Y0
	VPMINUB   Y0, Y9, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPCMPEQB  Y0, Y6, Y2
	VPCMPEQB  Y0, Y7, Y3
	VPOR      Y1, Y2, Y1
	VPOR      Y1, Y3, Y1
	VPMOVMSKB Y1, AX
	TESTL     AX, AX
	JNZ       firstSpecialByte
	ADDQ      $32, CX
	JMP       plainBlock

firstSpecialByte:
	TZCNTL AX, AX
	ADDQ   AX, CX
	CMPB   (SI)(CX*1), $0x5C
	JNE    done

	VPBROADCASTB   constants<>+2(SB), Y8  // u
	VPBROADCASTB   constants<>+4(SB), Y10 // the low nibble, and the classes of escapes
	VPBROADCASTB   constants<>+5(SB), Y11 // the classes of hexadecimal digits
	VBROADCASTI128 lowNibbleClasses<>(SB), Y12
	VBROADCASTI128 highNibbleClasses<>(SB), Y13
	VBROADCASTI128 shortEscapeClasses<>(SB), Y14
	VPXOR          Y5, Y5, Y5
	JMP            escapedBlock

	// Two blocks at a time, while they have no stop and only escapes of two bytes. R10 is 0.
blockPair:
	LEAQ  32(CX), AX
	CMPQ  AX, DI
	JGT   escapedBlock
	CLASSIFY_BLOCK((SI)(CX*1), AX, DX, R8)
	CLASSIFY_BLOCK(32(SI)(CX*1), R12, R13, R14)
	SHLQ  $32, R12
	SHLQ  $32, R13
	SHLQ  $32, R14
	ORQ   R12, AX
	ORQ   R13, DX
	ORQ   R14, R8
	SELECT_ESCAPES(R12)
	LEAQ  (R9)(R12*2), AX
	ANDQ  AX, R8
	ANDNQ DX, AX, DX
	ORQ   R8, DX
	JNZ   escapedBlock
	MOVQ  R12, BX
	SHRQ  $32, BX
	MOVQ  R12, R9
	SHRQ  $63, R9
	ADDQ  $64, CX
	JMP   blockPair

escapedBlock:
	// R12 = the carries into this block, and R8 = BX of the previous one.
	MOVQ    R9, R12
	ORQ     R10, R12
	MOVQ    BX, R8
	CMPQ    CX, DI
	JGT     rewind
	VMOVDQU (SI)(CX*1), Y0

	FIND_ESCAPES

	// Y2 = the classes.
	VPSRLW  $4, Y0, Y1
	VPAND   Y1, Y10, Y1
	VPSHUFB Y1, Y13, Y1
	VPSHUFB Y0, Y12, Y2
	VPAND   Y1, Y2, Y2

	// DX = the invalid bytes: control characters, unknown escapes, and missing digits after an escaped u.
	VPMINUB   Y0, Y9, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPMOVMSKB Y1, DX
	VPAND     Y2, Y10, Y1
	VPCMPEQB  Y1, Y5, Y1
	VPMOVMSKB Y1, AX
	ANDQ      R9, AX
	ORQ       AX, DX
	VPCMPEQB  Y0, Y8, Y1
	VPMOVMSKB Y1, AX
	ANDQ      R9, AX
	IMUL3Q    $0x1E, AX, AX
	ORQ       AX, R10
	MOVQ      R10, R13 // 0 if the block has no part of a \u escape
	JZ        findQuote
	VPAND     Y2, Y11, Y1
	VPCMPEQB  Y1, Y5, Y1
	VPMOVMSKB Y1, AX
	ANDQ      R10, AX
	ORQ       AX, DX
	SHRQ      $32, R10

findQuote:
	// AX = the invalid bytes, and the quotes that are not escaped.
	VPCMPEQB  Y0, Y6, Y1
	VPMOVMSKB Y1, AX
	ANDNQ     AX, R9, AX
	ORQ       DX, AX
	JNZ       stop
	SHRQ      $32, R9
	ADDQ      $32, CX
	TESTQ     R13, R13
	JZ        blockPair
	JMP       escapedBlock

stop:
	TZCNTL AX, AX
	BTL    AX, DX
	JCS    rewind
	ADDQ   AX, CX // the closing quote
	JMP    done

rewind:
	// If the block starts inside an escape, the result is the offset of its backslash.
	TESTQ R12, R12
	JZ    done
	BSRL  R8, R8
	LEAQ  -32(CX)(R8*1), CX

done:
	VZEROUPPER
	MOVQ CX, ret+32(FP)
	RET

// COMPRESS_8 appends the low eight bytes of source to (DI), without those that the low byte of BX marks.
#define COMPRESS_8(source) \
	MOVBLZX BX, AX                                   \
	VMOVQ   unescapeTables_compressions(R8)(AX*8), X1 \
	VPSHUFB X1, source, X1                           \
	VMOVQ   X1, (DI)                                 \
	XORL    $0xFF, AX                                \
	POPCNTL AX, AX                                   \
	ADDQ    AX, DI                                   \
	SHRL    $8, BX

// func unescapeBlocks(t *unescapeTables, dst, src []byte) (written, read int)
TEXT ·unescapeBlocks(SB), NOSPLIT, $0-72
	MOVQ t+0(FP), R8
	MOVQ dst_base+8(FP), DI
	MOVQ src_base+32(FP), SI
	MOVQ src_len+40(FP), R10
	SUBQ $32, R10            // the last offset at which a block fits
	XORQ CX, CX              // the offset of the block
	XORQ R9, R9              // the bytes that follow the backslash of an escape
	MOVL $0xAAAAAAAA, R11

	VPBROADCASTB   constants<>+1(SB), Y7
	VPBROADCASTB   constants<>+4(SB), Y8
	VBROADCASTI128 unescapeTables_hashOffsets(R8), Y9
	VBROADCASTI128 unescapeTables_escapes(R8), Y10
	VBROADCASTI128 unescapeTables_decoded(R8), Y11
	VMOVDQU        unescapeTables_maskBytes(R8), Y12
	VMOVDQU        unescapeTables_maskBits(R8), Y13

nextBlock:
	MOVQ    R9, R12        // 1 if the previous block ends in a backslash, which then counts as unread
	CMPQ    CX, R10
	JGT     done
	VMOVDQU (SI)(CX*1), Y0
	FIND_ESCAPES

	// Y2 = hashEscape of each byte. Stop if an escaped byte is not the one with that hash.
	VPSRLW    $4, Y0, Y2
	VPAND     Y2, Y8, Y2
	VPSHUFB   Y2, Y9, Y2
	VPADDB    Y2, Y0, Y2
	VPAND     Y2, Y8, Y2
	VPSHUFB   Y2, Y10, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPMOVMSKB Y1, AX
	ANDNL     R9, AX, AX
	JNZ       done

	// Expand R9 to a byte for each bit, and replace those bytes.
	VMOVD        R9, X1
	VPBROADCASTD X1, Y1
	VPSHUFB      Y12, Y1, Y1
	VPAND        Y13, Y1, Y1
	VPCMPEQB     Y13, Y1, Y1
	VPSHUFB      Y2, Y11, Y2
	VPBLENDVB    Y1, Y2, Y0, Y0

	VPSRLDQ      $8, Y0, Y2
	VEXTRACTI128 $1, Y0, X3
	VEXTRACTI128 $1, Y2, X4
	COMPRESS_8(X0)
	COMPRESS_8(X2)
	COMPRESS_8(X3)
	COMPRESS_8(X4)
	SHRQ $32, R9
	ADDQ $32, CX
	JMP  nextBlock

done:
	VZEROUPPER
	SUBQ dst_base+8(FP), DI
	SUBQ R12, CX
	MOVQ DI, written+56(FP)
	MOVQ CX, read+64(FP)
	RET
