package store

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
)

// CheckKeyFile returns an error with recovery steps if the data-dir holds an audit log and its key file is
// missing, corrupt or not the key that signed the log. With configured keys, the key file is not required.
func CheckKeyFile(cfg *config.Config) error {
	if len(cfg.Keys) > 0 {
		return nil
	}
	dir, path := cfg.DataFile(auditDir), cfg.DataFile(config.KeyFile)
	recordLine, headLine, err := readNewestSignedLines(dir)
	if err != nil {
		return err
	}
	secret, err := seal.Load(path)
	corrupt, isCorrupt := errors.AsType[*seal.CorruptSecretError](err)
	isMissing := errors.Is(err, fs.ErrNotExist)
	var problem string
	switch {
	case recordLine == nil && headLine == nil:
		if isMissing {
			return nil
		}
		return err
	case isMissing:
		problem = "is missing"
	case isCorrupt:
		problem = corrupt.Reason
	case err != nil:
		return err
	case hasKeyID(secret, PurposeRecord, recordLine) || hasKeyID(secret, PurposeHead, headLine):
		return nil
	default:
		problem = "is not the key that signed the newest record"
	}
	return fmt.Errorf("the key file %s %s, and the audit log in %s needs it. Restore the file from a backup. "+
		"If the key is lost, move that directory elsewhere and delete the key file to start a new log; "+
		"the old records can then be searched but not verified", path, problem, dir)
}

// readNewestSignedLines returns the log's last signed record and its head. Each is nil if there is none.
func readNewestSignedLines(dir string) (recordLine, headLine []byte, err error) {
	_, line, _ := readStateFile(GetHeadPath(dir)) // Open reports an unreadable head
	if _, signed := ParseTrailer(line); signed {
		headLine = line
	}
	for line, err := range readLogBackward(dir) {
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, nil, err
		}
		if _, signed := ParseTrailer(line); signed {
			return slices.Clone(line), headLine, nil
		}
	}
	return nil, headLine, nil
}

// hasKeyID reports whether line names the key that secret derives for purpose. Verify checks the hash.
func hasKeyID(secret, purpose string, line []byte) bool {
	_, err := NewSigner(seal.Keys{secret}, purpose).VerifyLine(line)
	return err == nil || errors.Is(err, errHashMismatch)
}
