// Package phone provides the numbering plans of libphonenumber, by country calling code.
package phone

import (
	"strconv"
	"strings"
	"sync"

	"github.com/nyaruka/phonenumbers/v2/metadata"

	"mcp-guardian/internal/dlp/match"
)

// minDigitCount is the minimum length of a number with its calling code. Some plans allow shorter numbers, which
// are rare and look like signed integers.
const minDigitCount = 9

// A Plan describes the national numbers of all regions that share a calling code.
type Plan struct {
	// MinLength and MaxLength bound the digit count of a mobile or fixed-line number, without the calling code.
	MinLength, MaxLength int
	// IsPossible reports whether digits, without the calling code, have the general form of a number of the plan.
	IsPossible func(digits []byte) bool
}

// FindPlan returns the plan of the calling code that text starts with and the length of that code, or nil.
// The first call loads the data.
func FindPlan(text []byte) (plan *Plan, codeLength int) {
	const maxCodeLength = 3
	plans := loadPlans()
	for codeLength = 1; codeLength <= min(maxCodeLength, len(text)); codeLength++ {
		if plan = plans[string(text[:codeLength])]; plan != nil {
			return plan, codeLength
		}
	}
	return nil, 0
}

var loadPlans = sync.OnceValue(func() map[string]*Plan {
	collection, err := metadata.Collection()
	if err != nil {
		panic(err) // the data is embedded
	}
	regions := map[string][]*metadata.PhoneMetadata{}
	for _, region := range collection.GetMetadata() {
		if region.GetId() != "001" { // satellite and shared-cost services
			code := strconv.Itoa(int(region.GetCountryCode()))
			regions[code] = append(regions[code], region)
		}
	}
	plans := map[string]*Plan{}
	for code, members := range regions {
		plans[code] = newPlan(members, minDigitCount-len(code))
	}
	return plans
})

func newPlan(regions []*metadata.PhoneMetadata, minLength int) *Plan {
	const maxNationalLength = 17
	plan := &Plan{MinLength: maxNationalLength}
	var patterns []string
	for _, region := range regions {
		general := region.GetGeneralDesc()
		patterns = append(patterns, general.GetNationalNumberPattern())
		for _, kind := range []*metadata.PhoneNumberDesc{region.GetMobile(), region.GetFixedLine()} {
			lengths := kind.GetPossibleLength()
			if len(lengths) == 0 { // which means the same as the general description
				lengths = general.GetPossibleLength()
			}
			for _, length := range lengths {
				if length > 0 {
					plan.MinLength, plan.MaxLength = min(plan.MinLength, int(length)), max(plan.MaxLength, int(length))
				}
			}
		}
	}
	plan.MinLength = min(max(plan.MinLength, minLength), plan.MaxLength)
	plan.IsPossible = match.CompilePrefixTest("(?:" + strings.Join(patterns, "|") + ")$")
	return plan
}
