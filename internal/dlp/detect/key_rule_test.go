package detect

import "testing"

func TestKeyRuleAppliesToKeysColumnsAndLabels(t *testing.T) {
	sc := NewScanner(compileDetectors(PII, []*Detector{{Name: "badge", keyRules: []keyRule{
		{names: "badge, staff pass card, 工牌", value: `[A-Z]{1,2} ?\d{5}`, validate: func(v []byte) bool { return v[0] != 'Z' }},
		{names: "home town"},
	}}}))
	for _, sample := range []string{
		`{"badge_number":"«K12345»","visitorBadgeNo":"«AB 12345»","badge_color":"K12345"}`, "Badge no. «K12345»", "my badge is «K 12345».",
		"Staff pass card #«K12345»", "工牌号码：«K12345»", "id,badge id\n1,«K12345»\n2,Z12345\n", "<badge>«K12345»</badge>", "BADGE=«K12345»",
		`{"columns":["id","badge"],"rows":[[1,"«K12345»"]]}`, "| Badge | «K12345» |", "home_town: «New York»", `{"homeTown":"«Leeds»"}`,
		"badge=Z12345/badge=«K12345»/badge=«AB 12345»", "badge=x/home_town=«Leeds»", `badge:x,badge:string = "«K12345»"`,
		`badge=x/badge:string = "«K12345»"`, `badge=x/badge:string="«K12345»"`, "badge:«K12345» = 3", `home_town:Town="«Leeds»"`,
		"badge: Z12345", "badge: K123456", "badger: K12345", "my home town is small", "home_town = row.town", `{"home_town":null}`,
	} {
		checkSample(t, sc, sample)
	}
}
