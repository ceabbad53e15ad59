package detect

import (
	"fmt"
	"testing"

	"github.com/nyaruka/phonenumbers/v2/metadata"
)

func TestExampleMobileNumberOfEachRegionIsFound(t *testing.T) {
	collection, err := metadata.Collection()
	if err != nil {
		t.Fatal(err)
	}
	sc, regionCount := NewScanner(ListBuiltinDetectors()), 0
	for _, region := range collection.GetMetadata() {
		code, national := fmt.Sprint(region.GetCountryCode()), region.GetMobile().GetExampleNumber()
		if region.GetId() != "001" && len(code+national) >= 9 {
			regionCount++
			checkSample(t, sc, "see «+"+code+national+"» or «+"+code+" "+national[:3]+" "+national[3:]+"».")
		}
	}
	if regionCount < 230 {
		t.Errorf("checked %d regions, expected at least 230", regionCount)
	}
}

func TestMexicanNumberWithMobilePrefixIsFound(t *testing.T) {
	sc := NewScanner(ListBuiltinDetectors())
	for _, sample := range []string{
		"see «+5215548271935».", "see «+52 1 55 4827 1935».", "see «+525548271935».", "see +5215548271.",
	} {
		checkSample(t, sc, sample)
	}
}

// Danish numbers have eight digits, and those that start with 20 are mobile, so they can look like a count or a date.
func TestEightDigitsUnderAPhoneLabelAreFound(t *testing.T) {
	sc := NewScanner(ListBuiltinDetectors())
	checkSample(t, sc, `{"mobile":[{"value":«32123456»}]}`)
	checkSample(t, sc, "tel: «+45 32 12 34 56», «20270102»")
}
