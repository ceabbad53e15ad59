package store

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"strconv"

	"mcp-guardian/internal/seal"
)

// A signed line is a JSON object that ends in
//
//	,"seq":7,"key":"<8 hex>","prev":"<32 hex>","hash":"<32 hex>"}
//
// where hash is the first half of an HMAC-SHA256 of all that precedes `,"hash"`.
// Because prev is written out, each line can be checked on its own, and an
// edited record can be told from a missing one.
const (
	seqPrefix     = `,"seq":`
	keyPrefix     = `,"key":"`
	prevPrefix    = `","prev":"`
	hashPrefix    = `,"hash":"`
	trailerSuffix = `"}`

	keyLen          = 8
	digestLen       = 32
	hashFieldLen    = len(hashPrefix) + digestLen + len(trailerSuffix)
	fixedTrailerLen = len(keyPrefix) + keyLen + len(prevPrefix) + digestLen + len(`"`) + hashFieldLen
)

// The key derivation purposes. Separate keys keep a line of one type from verifying as another type.
const (
	PurposeRecord  = "audit record"
	PurposeJournal = "audit journal"
	PurposeHead    = "audit head"
	PurposeExtract = "audit extract"
)

// A Digest is the hash of a line, in hexadecimal.
type Digest [digestLen]byte

// A ChainLink identifies a record in the hash chain by its seq and hash.
type ChainLink struct {
	Seq  uint64
	Hash Digest
}

// newInitialLink returns the link that precedes the first record.
func newInitialLink() ChainLink { return ChainLink{Hash: Digest(bytes.Repeat([]byte("0"), digestLen))} }

// A Trailer holds the signature fields at the end of a signed line.
type Trailer struct {
	Link    ChainLink
	Prev    Digest
	keyID   [keyLen]byte
	bodyLen int // the offset of the trailer in the line
}

// ParseTrailer parses the trailer of line without verifying its hash.
func ParseTrailer(line []byte) (t Trailer, ok bool) {
	offset := len(line) - fixedTrailerLen
	if offset < 0 || !bytes.HasPrefix(line[offset:], []byte(keyPrefix)) ||
		!bytes.HasPrefix(line[len(line)-hashFieldLen:], []byte(hashPrefix)) || !bytes.HasSuffix(line, []byte(trailerSuffix)) {
		return t, false
	}
	copy(t.keyID[:], line[offset+len(keyPrefix):])
	copy(t.Prev[:], line[offset+len(keyPrefix)+keyLen+len(prevPrefix):])
	copy(t.Link.Hash[:], line[len(line)-hashFieldLen+len(hashPrefix):])
	t.bodyLen = bytes.LastIndex(line[:offset], []byte(seqPrefix))
	if t.bodyLen < 0 {
		return t, false
	}
	var err error
	t.Link.Seq, err = strconv.ParseUint(string(line[t.bodyLen+len(seqPrefix):offset]), 10, 63)
	return t, err == nil
}

// A Signer signs with the newest key and verifies with any key. It is not safe for concurrent use.
type Signer struct {
	keys []signingKey
	sum  []byte
}

type signingKey struct {
	id  [keyLen]byte
	mac hash.Hash
}

// NewSigner returns a signer with the keys that are derived from keys for purpose.
func NewSigner(keys seal.Keys, purpose string) *Signer {
	var s Signer
	for _, derived := range keys.DeriveSubkeys(purpose) {
		key := signingKey{mac: hmac.New(sha256.New, derived[:sha256.Size])}
		hex.Encode(key.id[:], derived[sha256.Size:][:keyLen/2])
		s.keys = append(s.keys, key)
	}
	return &s
}

// ListKeyIDs returns the values of the member key in the lines that s can verify.
func (s *Signer) ListKeyIDs() (ids []string) {
	for _, key := range s.keys {
		ids = append(ids, string(key.id[:]))
	}
	return ids
}

// SignLine returns body, an unclosed JSON object, as a signed line that belongs to no chain.
func (s *Signer) SignLine(body []byte) []byte {
	line, _ := s.appendSignedLine(nil, body, 0, newInitialLink().Hash)
	return line
}

func (s *Signer) computeDigest(key signingKey, text []byte) (d Digest) {
	key.mac.Reset()
	key.mac.Write(text)
	s.sum = key.mac.Sum(s.sum[:0])
	hex.Encode(d[:], s.sum[:digestLen/2])
	return d
}

// appendSignedLine appends body, an unclosed JSON object, with a trailer and a newline. It also returns the line's
// hash.
func (s *Signer) appendSignedLine(dst, body []byte, seq uint64, prev Digest) ([]byte, Digest) {
	start, key := len(dst), s.keys[0]
	dst = strconv.AppendUint(append(append(dst, body...), seqPrefix...), seq, 10)
	dst = append(append(dst, keyPrefix...), key.id[:]...)
	dst = append(append(append(dst, prevPrefix...), prev[:]...), '"')
	d := s.computeDigest(key, dst[start:])
	return append(append(append(dst, hashPrefix...), d[:]...), trailerSuffix+"\n"...), d
}

// The errors of VerifyLine.
var (
	errUnsigned     = errors.New("the line has no signature trailer")
	ErrUnknownKey   = errors.New("the signing key is not configured")
	errHashMismatch = errors.New("it does not match its hash")
)

// VerifyLine returns the trailer of line, and an error unless one of the keys signed it.
func (s *Signer) VerifyLine(line []byte) (Trailer, error) {
	t, ok := ParseTrailer(line)
	if !ok {
		return t, errUnsigned
	}
	for _, key := range s.keys {
		if key.id != t.keyID {
			continue
		}
		if d := s.computeDigest(key, line[:len(line)-hashFieldLen]); !hmac.Equal(d[:], t.Link.Hash[:]) {
			return t, errHashMismatch
		}
		return t, nil
	}
	return t, ErrUnknownKey
}
