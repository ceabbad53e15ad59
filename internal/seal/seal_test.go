package seal

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"testing"
)

const firstKey, secondKey = "the first key, 32 characters long", "the second key, 32 characters long"

// Clients and logs store sealed values, so every release must decrypt the golden bytes.
func TestSealedValueOpensOnlyWithSameKeyPurposeAndContext(t *testing.T) {
	const golden = "0eefa6a6493c653461e4f4b18a4222ef662d"
	if got := hex.EncodeToString(Keys{firstKey}.NewBox("session").Seal([]byte("id"), "ana", "db")); got != golden {
		t.Fatalf("sealed as %s", got)
	}
	sealed, _ := hex.DecodeString(golden)
	for name, c := range map[string]struct {
		box     *Box
		context []string
		opens   bool
	}{
		"after a rotation":  {Keys{secondKey, firstKey}.NewBox("session"), []string{"ana", "db"}, true},
		"another key":       {Keys{secondKey}.NewBox("session"), []string{"ana", "db"}, false},
		"another purpose":   {Keys{firstKey}.NewBox("task"), []string{"ana", "db"}, false},
		"a different split": {Keys{firstKey}.NewBox("session"), []string{"an", "adb"}, false},
	} {
		if value, ok := c.box.Open(sealed, c.context...); ok != c.opens || ok && string(value) != "id" {
			t.Errorf("%s: got %q, %v", name, value, ok)
		}
	}
}

func TestSecretFileIsCreatedOnceWithMode0600(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	created, err := LoadOrCreate(path)
	reloaded, _ := LoadOrCreate(path)
	if info, _ := os.Stat(path); err != nil || created != reloaded || info.Mode().Perm() != 0o600 {
		t.Errorf("made %q, then %q, with mode %v: %v", created, reloaded, info.Mode(), err)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadOrCreate(path); err == nil {
		t.Error("an emptied file was accepted, or replaced")
	}
}
