package detect

import "strings"

// latin holds the accented letters of European names.
const latin = `\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{17F}`

const (
	chineseMobileRegex = `(?:(?i:tel|vx|wx)|(?:\+|00)?86[ -]?|\(\+?86\) ?)?1[3-9]\d(?:\d{8}|[ -]\d{4}[ -]?\d{4}|\.\d{4}\.\d{4}|\d[ -]\d{3}[ -]\d{4})`
	ssnRegex           = `\d{3}(?:-\d\d-| \d\d |\d\d)\d{4}`
)

func newPIIDetectors() []*Detector {
	return []*Detector{{
		Name:    "phone_cn",
		regex:   chineseMobileRegex,
		prefix:  chineseMobileRegex + `\D`,
		confirm: (*scanState).confirmChineseMobile,
		mask:    func(v string) string { return newEdgeMask(3)(v[strings.IndexByte(v, '1'):]) },
		hits: []string{
			"手机«13912340001»，谢谢", "call «139 1234 0001» today", "tel:«+8613912340001»", "电话«１３９１２３４０００１»", "(«+86 139-1234-0001»)",
			"reach me at «13912340001».", "user_«13912340001»_avatar.png", `\u624b\u673a«13912340001»`, "«13912340001»/«13912340002»",
			"phone: «15412340001»", "7,«13912340001».0,ok", "LIKE '%«13912340001»%'",
		},
		misses: []string{
			"ts=1798876543214", "4b1e13912340001f9c0a", "0.13912340001", "13912340001.25", `{"sizeBytes":13912340001}`, "created_at: 13912340001",
			"wrote 13912340001 bytes", "15412340001", "name,size\na.iso,13912340001", "actions/runs/13912340001",
		},
	}, {
		Name:    "id_card_cn",
		regex:   `[1-8]\d{5}(?:\d{9}(?:\d\d[\dXx])?|[ -]\d{8}[ -]\d{3}[\dXx]| \d{4} \d{4} \d{3}[\dXx])`,
		confirm: (*scanState).confirmChineseID,
		roles:   []keyRole{idNumber},
		mask:    newEdgeMask(3),
		hits: []string{
			"身份证«32010219880412106X»已核验", "id «32010219880412106x»", "身份证号 «110101199001011234»", `{"idCard":"«110101199001011234»"}`,
			"«320102 19880412 106X»", "身份证号码是«320102880412106»", "姓名,身份证号\n李,«110101199001011234»",
		},
		misses: []string{"order 110101199001011234", "320102198813121060", "320102880412106", `{"id":110101199001011234}`},
	}, {
		Name:    "credit_card",
		regex:   `[2-6]\d{3}(?:\d{9,15}|(?:[ .-]\d{4}){3}(?:[ -]\d{3})?|(?:  \d{4}){3}|[ -]\d{6}[ -]\d{4,5}|[ -]\d{4}[ -]\d{4}[ -]\d{1,3}|\d\d \d{13})`,
		confirm: (*scanState).confirmCard,
		roles:   []keyRole{cardNumber},
		mask:    newEdgeMask(0),
		hits: []string{
			"card «4111-1111-1111-1111» ok", "«3782 822463 10005»", "«2223000048400011»", "卡号«6212262200000001234»", "«6011111111111117»",
			"«3530111333300000»", "«3056 930902 5904»", "«6200000000000005»", "«4111 1111 1111 1111» 123", "my card number is «4111111111111112»",
			"2027 «5555 5555 5555 4444»", "| name | Card No. |\n|---|---|\n| Li | «4111111111111112» |",
		},
		misses: []string{
			"order 4111111111111112", "score 0.5227687358856201", "at 20270102154809", "4611686018427387904", "cardId: 4111111111111112",
			"2019 4111 1111 1111 1111 2020", "41111111-1111-1111-4111-111111111111",
		},
	}, {
		Name:    "us_ssn",
		regex:   ssnRegex,
		prefix:  ssnRegex + `\D`,
		confirm: (*scanState).confirmSSN,
		roles:   []keyRole{ssn},
		mask:    newEdgeMask(0),
		hits:    []string{"is «219-09-9999».", "SSN: «219099999»", "Social Security number «219 09 9999»", `{"ssn":"«000-12-3456»"}`},
		misses:  []string{"219099999", "000-12-3456", "666-12-3456", "219-00-9999", "978-219-09-9999", "219-09-9999-1", "security 219099999"},
	}, {
		Name:             "phone",
		regex:            `[+(]{0,2}\d(?:[ ().-]{0,2}\d){6,19}`,
		confirm:          (*scanState).confirmPhone,
		excludedPrefixes: []string{`19\d\d-[01]\d-\d\d[^\d().-]`, `20\d\d-[01]\d-\d\d[^\d().-]`}, // dates
		mayStartAt:       (*scanState).mayStartPhone,
		roles:            []keyRole{phoneNumber},
		keyRules:         []keyRule{{names: "teléfono, móvil, телефон, 전화, 휴대폰, 携帯", value: `[+(]{0,2}\d(?:[ ().-]{0,2}\d){6,14}`}},
		mask:             newEdgeMask(2),
		hits: []string{
			"«+1 (415) 555-0132»", "«+442079460958».", "«+49 30 901820» 2027-01-02", "«+33 1 42 68 53 00»", "Phone: «(415) 555-0132»", "座机：«010-62345678»",
			`{"phoneNumber":«4155550132»}`, `"phones":["«415-555-0132»", "«415-555-0133»"]`, "call me at «415.555.0132»", "(«+1 415 555 0132»)",
			"name,mobile\nAnn,«020 7946 0958»", "Phone updated: «415-555-0132»", "Your mobile number has been changed to «4155550132».",
			`{"phone_verified":"«020 7946 0958»"}`, "Phone on file: «(415) 555-0132»",
		},
		misses: []string{
			"415-555-0132", "+2147483647", "1e+1415555013", "+1.4155550132", "15:04:05 +0800 2027", "phone 2027-01-02", "phone_id: 4155550132",
			"call 4155550132", "+10 20 30 40", "phone: 13912340001", "x = +12345678", "phone_updated: 1798876543", "Phone updated: 02.01.2027",
			"phone_updated: 202701021530",
			"phoneCreated: 1798876543214", "Phone updated: 20270102", "mobile added: 1250000", "Profile updated: 415-555-0132", "portable to 4155550132",
		},
	}, {
		Name:    "email",
		regex:   `@[A-Za-z0-9][A-Za-z0-9` + latin + `-]*(?:\.[A-Za-z0-9` + latin + `-]+)+`,
		inWord:  true,
		confirm: (*scanState).confirmEmail,
		mask:    maskEmail,
		hits: []string{
			"Write to «ana.b+hr@mail.example.co.uk».", "邮箱«li@example.cn»请查收", "/u?mail=«li%40example.cn»&x=1", `to:\n«li\u0040example.cn»`,
			"«sean.o'brien@example.ie»", "b'«josé@example.es»'", "«ann@corp.internal»", "«ann@example.com».pdf", "customer://«ann@example.com»/orders",
			"«ann&#64;example.com»", "«12345@163.com»", "«ann@example.com»-profile", "«ann@example.com»-«bo@example.org»",
			"v1@«1.2-ann@example.com»", "«ann@example.combob@example.org»", "getty@tty1.service «ann@example.com»",
			"«ann@example.comPhone»: none", "«ann@example.org13912340001»",
		},
		misses: []string{
			"icon@2x.png", "lodash@4.17.21", "git@github.com:org/repo.git", "x/net@v0.1.0.zip", "https://ann@example.com/repo", "getty@tty1.service",
			"ssh deploy@host.example.com", "scp a ann@host.example.com:/tmp", "aes128-gcm@openssh.com", "y = x@self.weight", "redis://app:pw@cache.example.com",
			"y = x@model.computeWeights()",
		},
	}, {
		Name:    "iban",
		regex:   `[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)|(?:IBAN|iban)[ "':=>]{1,4}[a-z]{2}\d\d[a-z0-9 ]{11,38}`,
		confirm: (*scanState).confirmIBAN,
		mask:    newEdgeMask(2),
		hits:    []string{"«DE89370400440532013000»", "pay «GB82 WEST 1234 5698 7654 32».", "«BE68 5390 0754 7034» EUR", "IBAN: «DE00370400440532013000»", "iban=«nl91abna0417164300» ok"},
		misses:  []string{"DE00370400440532013000", "DE8937040044053201300", "AB12CDEF34567890ABCD"},
	}, {
		Name:    "private_ip",
		regex:   `(?:10\.\d{1,3}|172\.(?:1[6-9]|2\d|3[01])|192\.168)\.\d{1,3}\.\d{1,3}`,
		confirm: (*scanState).confirmPrivateIP,
		mask:    func(v string) string { return v[:strings.IndexByte(v, '.')] + ".***.***.***" },
		hits: []string{
			"host «10.0.12.7»:5432", "from «172.31.0.9».", "网关«192.168.1.1»不通", "http://«10.1.2.3»/x", "«10.1.2.0»/24", "«10.0.0.1»-«10.0.0.9»",
			"Node/«10.1.2.3»:9300", "IP «10.1.2.3».443 > x", "root@«10.1.2.3»",
		},
		misses: []string{
			"Chrome/110.0.0.0", "Windows 10.0.19045.3803", "oid 1.3.6.1.10.1.2.3", "172.32.0.1 and 8.8.8.8", "10.0.0.256", "Version=10.0.0.0",
			"Opera/10.0.1.2", "curand==10.3.2.106", "10.1.2.3.4", "10.01.02.03", "10.0.0.0/8", "lib-10.2.0.4.jar",
		},
	}}
}
