package dlp

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

// numberColumns are the headings of the generated tables. No detector knows the last one, so only its values show
// that it has no card numbers.
var numberColumns = []string{"id", "order_no", "amount_cents", "fileSize", "updated_at", "xref7"}

// A tableStyle formats a generated table.
type tableStyle struct {
	name           string
	header, footer string
	row            string
}

func listTableStyles() []tableStyle {
	formatColumns := func(format, separator string) string {
		var cells []string
		for _, name := range numberColumns {
			cells = append(cells, strings.ReplaceAll(format, "NAME", name))
		}
		return strings.Join(cells, separator)
	}
	formatHeader := func(row string) string {
		var names []any
		for _, name := range numberColumns {
			names = append(names, name)
		}
		return fmt.Sprintf(row, names...)
	}
	psqlRow, alignedRow := " "+formatColumns("%19s", " | ")+"\n", formatColumns("%-21s", "")+"\n"
	return []tableStyle{
		{"json", "[\n", "{}]\n", "{" + formatColumns(`"NAME":%s`, ",") + "},\n"},
		{"json_rows", `{"columns":[` + formatColumns(`"NAME"`, ",") + `],"rows":[` + "\n", "[]]}\n", "[" + formatColumns("%s", ",") + "],\n"},
		{"csv", formatColumns("NAME", ",") + "\n", "", formatColumns("%s", ",") + "\n"},
		{"psql", formatHeader(psqlRow) + formatColumns(strings.Repeat("-", 21), "+") + "\n", "(many rows)\n", psqlRow},
		{"aligned", formatHeader(alignedRow), "", alignedRow},
	}
}

// generateNumber returns a number with the given digit count. Half start like a phone, card or identity number.
func generateNumber(random *rand.Rand, digitCount int, allowPrefix bool) string {
	number := strconv.Itoa(1 + random.IntN(9))
	if allowPrefix && random.IntN(2) == 0 {
		number = []string{"13", "15", "18", "8613", "4", "51", "37", "62", "110101199"}[random.IntN(9)]
	}
	for len(number) < digitCount {
		number += strconv.Itoa(random.IntN(10))
	}
	return number
}

func countChangedLines(t *testing.T, before, after string) (count int) {
	t.Helper()
	beforeLines, afterLines := strings.Split(before, "\n"), strings.Split(after, "\n")
	if len(beforeLines) != len(afterLines) {
		t.Fatalf("%d lines became %d", len(beforeLines), len(afterLines))
	}
	for i := range beforeLines {
		if beforeLines[i] != afterLines[i] {
			if count++; count == 1 {
				t.Logf("the first change: %s", afterLines[i])
			}
		}
	}
	return count
}

// Each of the 11 digit counts has 2,000 rows in each of 5 styles, which makes 110,000 rows.
func TestGeneratedNumericTablesAreUnchanged(t *testing.T) {
	const rowCount, maxChangedRows = 2000, 1 // under 0.1%
	s := newStage(t, "", "")
	for _, style := range listTableStyles() {
		for digitCount := 9; digitCount <= 19; digitCount++ {
			t.Run(fmt.Sprintf("%s/%d", style.name, digitCount), func(t *testing.T) {
				random := rand.New(rand.NewPCG(uint64(digitCount), 1))
				var table strings.Builder
				table.WriteString(style.header)
				cells := make([]any, len(numberColumns))
				for range rowCount {
					for i := range cells {
						// A valid identity number under "id" is redacted, and so is a column of mostly valid phone numbers.
						cells[i] = generateNumber(random, digitCount, i < len(cells)-1 && (i > 1 || digitCount != 18))
					}
					fmt.Fprintf(&table, style.row, cells...)
				}
				text := table.String() + style.footer
				for _, redacted := range []string{redactThroughStream(t, s, text), redactReplyText(t, s, newToolCall("query"), text)} {
					if changed := countChangedLines(t, text, redacted); changed > maxChangedRows {
						t.Errorf("%d of %d rows changed", changed, rowCount)
					}
				}
			})
		}
	}
}

func TestIDColumnIsUnchangedInLaterStreamWindows(t *testing.T) {
	text := "id,recipient\n" + strings.Repeat("12345678901,none\n", windowSize/8) + "13912340001,13912340002\n"
	if got := redactThroughStream(t, newStage(t, "", ""), text); !strings.HasSuffix(got, "\n13912340001,"+Marker+"\n") {
		t.Errorf("the output ends with %q", got[len(got)-60:])
	}
}

func TestRandomValuesUnderKeyNamesAndPasswordOptionsAreRedacted(t *testing.T) {
	const lowerCase, digits = "abcdefghijklmnopqrstuvwxyz", "0123456789"
	const sampleCount, maxMisses = 200, 6 // some random strings look like words
	alphanumeric := lowerCase + strings.ToUpper(lowerCase) + digits
	s, random := newStage(t, "", ""), rand.New(rand.NewPCG(1, 2))
	for _, format := range []string{"ACME_KEY=%s", `ACME_KEY = "%s"`, `{"ACME_KEY_2":"%s"}`, "run --acme-key %s", "run --db-password %s"} {
		for _, alphabet := range []string{digits + "abcdef", alphanumeric, alphanumeric + "-_", alphanumeric + "+/", alphanumeric + "!@#^*", lowerCase + digits} {
			var misses []string
			for range sampleCount {
				value := []byte{lowerCase[random.IntN(6)]}
				for range 15 + random.IntN(32) {
					value = append(value, alphabet[random.IntN(len(alphabet))])
				}
				if got := s.RedactText(fmt.Sprintf(format, value)); got != fmt.Sprintf(format, Marker) {
					misses = append(misses, got)
				}
			}
			if len(misses) > maxMisses {
				t.Errorf("%d of %d values were missed: %q", len(misses), sampleCount, misses[:maxMisses])
			}
		}
	}
}
