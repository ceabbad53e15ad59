#include "go_asm.h"
#include "textflag.h"

// HASH_PAIRS stores twice the hashPair of 16 pairs, two bytes apart from offset on, at offset result of R14.
#define HASH_PAIRS(offset, result) \
	VPAND      offset(R9), Y8, Y0 \
	VPMADDUBSW Y0, Y9, Y0         \
	VMOVDQU    Y0, result(R14)

// HASH_CHUNK hashes the chunk at R9: first the pairs at even offsets, then those at odd ones.
#define HASH_CHUNK \
	HASH_PAIRS(0, 0)   \
	HASH_PAIRS(32, 32) \
	HASH_PAIRS(1, 64)  \
	HASH_PAIRS(33, 96)

// ENTRY addresses the entry for twice a hash, shifted by distance masks.
#define ENTRY(hash, distance) (const_paddingSize-2*distance)(R8)(hash*8)

// MERGE_ENTRIES combines the entries of the four pairs from offset on in first, and those of the next four in second.
// Each is shifted by its distance from the first of its four. The loop is bound by its loads, so one load reads four
// hashes. R10 and R12 select the second and the third.
#define MERGE_ENTRIES(offset, first, second) \
	MOVQ    (offset)(R15), R11            \
	MOVWLZX R11, R9                       \
	VMOVDQU ENTRY(R9, 0), first           \
	BEXTRQ  R10, R11, R9                  \
	VPOR    ENTRY(R9, 2), first, first    \
	BEXTRQ  R12, R11, R9                  \
	VMOVDQU ENTRY(R9, 0), second          \
	SHRQ    $48, R11                      \
	VPOR    ENTRY(R11, 2), second, second \
	MOVQ    (offset+64)(R15), R11         \
	MOVWLZX R11, R9                       \
	VPOR    ENTRY(R9, 1), first, first    \
	BEXTRQ  R10, R11, R9                  \
	VPOR    ENTRY(R9, 3), first, first    \
	BEXTRQ  R12, R11, R9                  \
	VPOR    ENTRY(R9, 1), second, second  \
	SHRQ    $48, R11                      \
	VPOR    ENTRY(R11, 3), second, second

// FILTER_16 sets byte k of result to 0xFF unless the pair at offset+k is a hit, since no other mask saturates to that.
// The upper half of X7 holds the state.
#define FILTER_16(offset, result) \
	MERGE_ENTRIES(offset, X0, X1)   \
	VPALIGNR  $8, X7, X1, X3        \
	VPOR      X3, X0, X0            \
	MERGE_ENTRIES(offset+8, X2, X7) \
	VPALIGNR  $8, X1, X7, X3        \
	VPOR      X3, X2, X2            \
	VPACKSSWB X2, X0, result

// FILTER_32 sets bit k of result unless the pair at offset+k is a hit.
#define FILTER_32(offset, result) \
	FILTER_16(offset, X4)      \
	FILTER_16(offset+16, X5)   \
	VINSERTI128 $1, X5, Y4, Y4 \
	VPCMPEQB    Y10, Y4, Y4    \
	VPMOVMSKB   Y4, result

// STORE_HIT stores the lowest hit of AX at index DX+n, and clears it. It is harmless if there is none.
#define STORE_HIT(n) \
	TZCNTQ AX, R9                                  \
	ADDL   BX, R9                                  \
	MOVW   R9, (hitBatch_hits+2*n)(DI)(DX*2)       \
	BLSRQ  AX, AX

// func scanChunksAVX2(s *prefilter, raw []byte, batch *hitBatch)
TEXT ·scanChunksAVX2(SB), NOSPLIT, $320-40
	MOVQ         s+0(FP), R8
	LEAQ         prefilter_pairs(R8), R8
	MOVQ         raw_base+8(FP), SI
	MOVQ         raw_len+16(FP), CX
	MOVQ         batch+32(FP), DI
	MOVL         $0x7FFF, AX
	VMOVD        AX, X8
	VPBROADCASTW X8, Y8                 // the bits of a pair that are hashed
	MOVL         $0x02DE, AX
	VMOVD        AX, X9
	VPBROADCASTW X9, Y9                 // the factors 2*111 and 2
	MOVL         $0x1010, R10           // 16 bits from bit 16
	MOVL         $0x1020, R12           // 16 bits from bit 32
	VPCMPEQW     Y10, Y10, Y10
	VPBROADCASTQ hitBatch_state(DI), X7
	SUBQ         $const_chunkSize, CX
	XORL         BX, BX                 // the offset of the chunk
	XORL         R13, R13               // the number of hits
	CMPQ         BX, CX
	JGE          done

	// A chunk is hashed one iteration early, because loading a hash soon after its store stalls. R14 and R15 point to
	// the hashes of the next chunk and of this one.
	LEAQ 63(SP), R14
	ANDQ $-64, R14
	LEAQ 128(R14), R15
	MOVQ SI, R9
	HASH_CHUNK

chunk:
	XCHGQ   R14, R15
	LEAQ    const_chunkSize(BX), R9
	CMPQ    R9, CX
	CMOVQGE BX, R9 // there is no next chunk
	ADDQ    SI, R9
	HASH_CHUNK
	FILTER_32(0, AX)
	FILTER_32(32, DX)
	SHLQ    $32, DX
	ORQ     DX, AX
	NOTQ    AX
	MOVQ    R13, DX
	POPCNTQ AX, R9
	ADDQ    R9, R13

	// Most chunks have at most four hits, so this branch is rarely mispredicted.
store:
	STORE_HIT(0)
	STORE_HIT(1)
	STORE_HIT(2)
	STORE_HIT(3)
	LEAQ 4(DX), DX
	JNZ  store
	ADDQ $const_chunkSize, BX
	CMPQ R13, $const_batchSize
	JGE  done
	CMPQ BX, CX
	JLT  chunk

done:
	VPEXTRQ $1, X7, hitBatch_state(DI)
	MOVQ    BX, hitBatch_scanned(DI)
	MOVQ    R13, hitBatch_count(DI)
	VZEROUPPER
	RET
