package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/moby/sys/atomicwriter"
)

const (
	checkpointVersion = 1
	// checkpointSize is one disk sector, so that an overwrite is atomic and needs no free space.
	checkpointSize = 512
)

// errCorrupt marks stored state that is missing or corrupt, as opposed to unreadable or of a later version.
var errCorrupt = errors.New("damaged")

// A checkpoint is a small file that records what a store must contain, so that lost state can be distinguished
// from empty state. The first save creates it; later saves overwrite it in place.
type checkpoint[T any] struct {
	path  string
	file  *os.File
	value T
}

type checkpointContent[T any] struct {
	Version int `json:"version"`
	Value   *T  `json:"state"`
}

// loadFile reads the file into c.value and reports whether it exists. It returns errCorrupt if parsing fails.
func (c *checkpoint[T]) loadFile() (exists bool, err error) {
	data, err := os.ReadFile(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var content checkpointContent[T]
	err = json.Unmarshal(data, &content)
	switch {
	case content.Version > checkpointVersion:
		return true, newVersionError(c.path, content.Version)
	case err != nil || content.Value == nil:
		return true, fmt.Errorf("%s is %w", c.path, errCorrupt)
	}
	c.value = *content.Value
	return true, nil
}

func newVersionError(path string, version int) error {
	return fmt.Errorf("%s has version %d, from a later release of mcp-guardian; use that release", path, version)
}

func (c *checkpoint[T]) saveFile() error {
	data, err := json.Marshal(checkpointContent[T]{checkpointVersion, &c.value})
	if err != nil {
		return err
	}
	data = append(data, bytes.Repeat([]byte(" "), max(0, checkpointSize-len(data)))...)
	if c.file != nil {
		_, err = c.file.WriteAt(data, 0)
		return err
	}
	if err := atomicwriter.WriteFile(c.path, data, 0o600); err != nil {
		return err
	}
	c.file, err = os.OpenFile(c.path, os.O_WRONLY, 0)
	return err
}

func (c *checkpoint[T]) close() error {
	if c.file == nil {
		return nil
	}
	file := c.file
	c.file = nil
	return errors.Join(file.Sync(), file.Close())
}
