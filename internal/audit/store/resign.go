package store

import "slices"

// ResignLine returns line, whose trailer is t, with its seq but signed for the purpose of s, and without a newline.
// The result has neither of the original hashes, so it cannot be turned back into a line of the chain. source must have
// verified line, and have the same keys as s.
func (s *Signer) ResignLine(line []byte, t Trailer, source *Signer) []byte {
	// The same key as before tells a reader which key made the record's other hashes.
	i := slices.IndexFunc(source.keys, func(key signingKey) bool { return key.id == t.keyID })
	signer := Signer{keys: s.keys[i:]}
	signed, _ := signer.appendSignedLine(nil, line[:t.bodyLen], t.Link.Seq, newInitialLink().Hash)
	return signed[:len(signed)-1]
}
