package audit

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"slices"
	"sync"

	"mcp-guardian/internal/audit/gmac"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

const (
	// digestBlockSize is the number of reply bytes that one GMAC tag covers. Stored digests depend on it.
	digestBlockSize = gmac.BlockSize
	// digestChunkSize is the size of the buffer for an edited reply. Only a block that spans two chunks is copied again.
	digestChunkSize = 6 * digestBlockSize
	// The lengths of a reply digest and a value hash in bytes, before hexadecimal encoding.
	replyDigestSize = 16
	valueHashSize   = 8
)

// The first byte of each HMAC input, which separates the uses of the key.
const (
	domainReply byte = iota
	domainValue
	domainRecordValue
)

// A Hasher computes the keyed hashes in records with one key. Each stored hash also covers the record's ID, so a
// reader without the key can neither test a guess, nor send it through the gateway and compare the two records.
// It is safe for concurrent use.
type Hasher struct {
	gmac      *gmac.Key
	statePool sync.Pool // of *hasherState
}

type hasherState struct {
	mac         hash.Hash
	scratch     []byte
	chunkBuffer []byte
	block       []byte // the bytes after the last whole block
}

// NewHashers returns a Hasher for each of keys, in order.
func NewHashers(keys seal.Keys) (hashers []*Hasher) {
	for _, key := range keys.DeriveSubkeys("audit hashes") {
		h := &Hasher{gmac: gmac.NewKey([32]byte(key[sha256.Size:]))}
		h.statePool.New = func() any {
			return &hasherState{
				mac:         hmac.New(sha256.New, key[:sha256.Size]),
				chunkBuffer: make([]byte, 0, digestChunkSize), block: make([]byte, 0, digestBlockSize),
			}
		}
		hashers = append(hashers, h)
	}
	return hashers
}

// startMAC returns a pooled state whose MAC has consumed domain and recordID.
func (h *Hasher) startMAC(domain byte, recordID string) *hasherState {
	s := h.statePool.Get().(*hasherState)
	s.mac.Reset()
	s.scratch = append(binary.AppendUvarint(append(s.scratch[:0], domain), uint64(len(recordID))), recordID...)
	s.mac.Write(s.scratch)
	return s
}

// finishMAC returns the first size bytes of the MAC in hexadecimal, and returns s to the pool.
func (h *Hasher) finishMAC(s *hasherState, size int) string {
	defer h.statePool.Put(s)
	s.scratch = s.mac.Sum(s.scratch[:0])[:size]
	s.scratch = hex.AppendEncode(s.scratch, s.scratch)
	return string(s.scratch[size:])
}

// DigestReply returns the replyDigest of reply, with its edits applied, in the record recordID.
//
// The digest is an HMAC-SHA256 of the GMAC tag of each block, of which the last is shorter, and the length. GMAC is
// several times faster than SHA-256, and serves only as a universal hash: its tags are never disclosed.
func (h *Hasher) DigestReply(recordID string, reply rawjson.Value) string {
	s, size := h.startMAC(domainReply, recordID), 0
	s.block = s.block[:0]
	for chunk := range reply.Chunks(s.chunkBuffer) {
		size += len(chunk)
		for len(s.block)+len(chunk) >= digestBlockSize {
			n := digestBlockSize - len(s.block)
			block := chunk[:n]
			if len(s.block) > 0 {
				block = append(s.block, block...)
			}
			s.scratch = h.gmac.AppendTag(s.scratch[:0], block)
			s.mac.Write(s.scratch)
			s.block, chunk = s.block[:0], chunk[n:]
		}
		s.block = append(s.block, chunk...)
	}
	s.scratch = h.gmac.AppendTag(s.scratch[:0], s.block)
	s.scratch = binary.BigEndian.AppendUint64(s.scratch, uint64(size))
	s.mac.Write(s.scratch)
	return h.finishMAC(s, replyDigestSize)
}

// HashValue returns the keyed hash of a normalized value. It is equal for all records, so it is never stored:
// BindValueHash derives the stored hash from it.
func (h *Hasher) HashValue(value []byte) string {
	s := h.startMAC(domainValue, "")
	s.mac.Write(normalizeValue(value))
	return h.finishMAC(s, replyDigestSize)
}

// BindValueHash returns the item of valueHashes in the record recordID for a result of HashValue.
func (h *Hasher) BindValueHash(recordID, valueHash string) string {
	s := h.startMAC(domainRecordValue, recordID)
	s.scratch = append(s.scratch[:0], valueHash...)
	s.mac.Write(s.scratch)
	return h.finishMAC(s, valueHashSize)
}

// normalizeValue returns value in lower case without white space. A value that is mostly digits, such as a phone,
// card or account number, also loses its punctuation.
func normalizeValue(value []byte) []byte {
	value = bytes.Join(bytes.Fields(bytes.ToLower(value)), nil)
	digitCount := 0
	for _, c := range value {
		if '0' <= c && c <= '9' {
			digitCount++
		}
	}
	isIPAddress := bytes.Count(value, []byte(".")) == 3
	if 2*digitCount <= len(value) || isIPAddress || bytes.ContainsRune(value, '@') {
		return value
	}
	return slices.DeleteFunc(value, func(c byte) bool { return bytes.IndexByte([]byte("+-./()"), c) >= 0 })
}
