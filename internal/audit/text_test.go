package audit_test

import (
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store/storetest"
)

func TestFoldTextConvertsEveryASCIICharacterAtEveryOffset(t *testing.T) {
	for character := range rune(0x80) {
		for offset := range 10 {
			text := strings.Repeat("Z", offset) + string(character) + "A"
			storetest.AssertEqual(t, string(audit.FoldText([]byte(text))), strings.ToLower(text))
		}
	}
	storetest.AssertEqual(t, string(audit.FoldText([]byte("SELECT * FROM CAFE\u0301"))), "select * from café")
}
