package harness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// ReadAllFiles returns the contents of all files under directory.
func ReadAllFiles(t testing.TB, directory string) string {
	t.Helper()
	var text strings.Builder
	err := filepath.WalkDir(directory, func(path string, _ os.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // a directory has no content
		text.Write(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return text.String()
}
