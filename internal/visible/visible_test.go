package visible

import "testing"

func TestInvisibleCharactersAreEscaped(t *testing.T) {
	for text, expected := range map[string][2]string{
		"Zoë 客户":            {"Zoë 客户", "Zoë 客户"},
		"a\u202eb\x7f":      {`a\u202eb\x7f`, `a\u202eb\u007f`},
		"a\u00a0b":          {`a\u00a0b`, `a\u00a0b`},
		"a\u3164\u034f":     {`a\u3164\u034f`, `a\u3164\u034f`},
		"a\ufe00\U000e0101": {`a\ufe00\U000e0101`, `a\ufe00\udb40\udd01`},
	} {
		if got := [2]string{EscapeText(text), string(EscapeJSON([]byte(text)))}; got != expected {
			t.Errorf("%+q: got %q, expected %q", text, got, expected)
		}
	}
}
