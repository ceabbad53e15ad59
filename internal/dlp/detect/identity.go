package detect

import (
	"bytes"

	"mcp-guardian/internal/dlp/identity"
	"mcp-guardian/internal/dlp/match"
)

// documentNumber matches a number with letters and punctuation, or one with spaces between groups of digits.
const documentNumber = `[A-Za-z0-9](?:[./+-]?[A-Za-z0-9]){6,23}(?:\([\dA]\))?|(?:[A-Z]{1,3} ?)?\d(?:[ .-]?\d){5,17}(?: ?[A-Z]\b)?`

// newDocumentRule returns a rule for unambiguous names. Such a name outweighs a failed checksum.
func newDocumentRule(names string) keyRule {
	return keyRule{names: names, value: documentNumber, validate: isDocumentNumber}
}

// newChecksumRule returns a rule for names that have other meanings too, such as sin.
func newChecksumRule(names string, schemes ...identity.Scheme) keyRule {
	validate := func(v []byte) bool { return identity.IsValid(v, schemes...) }
	return keyRule{names: names, value: documentNumber, validate: validate}
}

// isDocumentNumber rejects words, dates, decimal fractions, versions and zeros.
func isDocumentNumber(v []byte) bool {
	const minDigitCount = 4
	digitCount := 0
	for _, b := range v {
		digitCount += boolToInt(match.IsDigit(rune(b)))
	}
	return digitCount >= minDigitCount && !isDateOrDecimal(v) && len(bytes.Trim(v, "0 .-")) > 0
}

var isDateOrDecimal = match.CompilePrefixTest(`(?:19|20)\d\d[-/.][01]\d[-/.][0-3]\d(?:$|[T ])|[0-3]?\d[-/.][0-3]?\d[-/.](?:19|20)\d\d$|` +
	`\d+\.(?:[1-9]|\d\d+)$|v?\d{1,2}\.\d{1,2}\.\d{1,2}(?:$|[-+][a-z])|0x|.*[a-z]{5}`)

// confirmFormattedNumber returns a confirm function for a number whose punctuation or letters make a label
// unnecessary. isValid receives the decoded match.
func confirmFormattedNumber(isValid func(v []byte) bool) func(*scanState, span) span {
	return func(s *scanState, m span) span {
		before, after := s.hasAdjacentDigits(m, ".-/")
		isInName := isOneOf(s.getCharBefore(m.Start), "_+") || isOneOf(s.getCharAt(m.End), "_+=")
		return selectSpanIf(!before && !after && !isInName && s.isWholeNumber(m) && isValid(s.decodeSpan(m)), m)
	}
}

// isSpanishLookAlike recognizes a long integer literal, and a date with a time designator or a revision letter.
var isSpanishLookAlike = match.CompilePrefixTest(`\d{8}[LU]$|(?:19|20)\d\d[01]\d[0-3]\d[A-Z]$|0{3}|\d{8}[A-F]$`)

// hasNoChecksum recognizes the matches of the detectors' regexes for which the format is all that can be checked:
// a British National Insurance number, an Indian PAN and a US ITIN.
var hasNoChecksum = match.CompilePrefixTest(`[A-Z]{2} |[A-Z]{5}\d{4}[A-Z]$|9\d\d-\d\d-\d{4}$`)

// newIdentityDetectors returns the detectors for documents and accounts. Names are in English, Chinese, Japanese,
// Korean, German, French, Spanish, Portuguese, Italian and Russian, followed by those of single countries' numbers.
func newIdentityDetectors() []*Detector {
	return []*Detector{{
		Name: "national_id",
		regex: `[\dXYZ]\d{7}-?[A-Z]|[A-Z][AEIOUX][A-Z]{2}\d{6}[HMX][A-Z]{5}[\dA-Z]\d|\d{6}(?:-\d{7}|-\d{3}[A-Y]|A\d{3}[\dA-Y])|` +
			`\d\d\.\d\d\.\d\d-\d{3}\.\d\d|\d{1,2}\.\d{3}\.\d{3}-[\dKk]|\d-\d{4}-\d{5}-\d\d-\d`,
		confirm: confirmFormattedNumber(func(v []byte) bool {
			return !isSpanishLookAlike(v) && identity.IsValid(v, selectNationalScheme(v))
		}),
		keyRules: []keyRule{
			newDocumentRule("national id, national identity, national identification, identity card, government id, citizen id, " +
				"マイナンバー, 個人番号, 주민등록, 주민번호, personalausweis, ausweisnummer, carte d'identité, carte identité, cédula, dni, " +
				"cartão de cidadão, carta d'identità, удостоверение личности, " +
				"aadhaar, aadhar, bsn, burgerservicenummer, cnic, cpr, curp, emirates id, fødselsnummer, " +
				"henkilötunnus, hetu, hkid, isikukood, kimlik, mykad, nric, oib, personnummer, pesel, rijksregister, rodné číslo, tckn"),
			newChecksumRule("id number, id no, identity number, personal code, personal number, document number"),
			newChecksumRule("nie, rut, cnp, egn, rrn, my number", identity.SpainDNI, identity.ChileRUT, identity.RomaniaCNP,
				identity.BulgariaEGN, identity.KoreaRRN, identity.JapanMyNumber),
		},
		mask: newEdgeMask(0),
		hits: []string{
			"see «54362315K», «X2482300W»", "«BOXW310820HNERXN09»", "«971013-9019902»", "«131052-308T»", "«85.07.30-033.28»", "«12.531.909-2»",
			`{"national_id":"«A1234567»","pesel":«44051401358»}`, "Aadhaar no. «2341 2341 2346»", "マイナンバー：«621498320257»",
			"name,personnummer\nAnn,«880320-0016»", "id_number: «7503305044089»", "HKID: «A123456(3)»", "주민등록번호 «971013-1234567»",
			`{"rodne_cislo":"«780123/3540»"}`, "rodneCislo,jmeno\n«7801233540»,Jan", "carte_d_identite: «880692310285»", "HENKILOTUNNUS=«131052-3089»",
		},
		misses: []string{
			"54362315R", "44051401359", "id_number: 7503305044088", "national_id: 42", "my number is 621498320258", "x = 12345677L",
			`{"national_id":"3f9a1c0e-7b2d-4f6a-8c1e-5b7d9f0a2c4e"}`,
		},
	}, {
		Name:  "tax_id",
		regex: `\d{3}\.\d{3}\.\d{3}-\d\d|2[0347]-\d{8}-\d|[A-Z]{6}\d\d[A-T]\d\d[A-Z]\d{3}[A-Z]|[A-Z]{3}P[A-Z]\d{4}[A-Z]|9\d\d-[5-9]\d-\d{4}`,
		confirm: confirmFormattedNumber(func(v []byte) bool {
			return hasNoChecksum(v) || identity.IsValid(v, identity.BrazilCPF, identity.ArgentinaCUIT, identity.ItalyFiscalCode)
		}),
		keyRules: []keyRule{
			newDocumentRule("tax id, tax number, tax no, tax identification, tax file, taxpayer id, fiscal code, 税号, 纳税人识别号, 納税者番号, " +
				"납세자번호, steuer id, steuernummer, steueridentifikationsnummer, numéro fiscal, nif, contribuinte, codice fiscale, инн, " +
				"cpf, cuil, cuit, itin, tfn"),
			{names: "tin, ein", value: `\d{9,12}|\d\d-\d{7}|\d{3}-\d\d-\d{4}`},
			newChecksumRule("inn, ird", identity.RussiaINN, identity.NewZealandIRD),
		},
		mask: newEdgeMask(0),
		hits: []string{
			"«390.533.447-05»", "«20-05536168-2»", "«RCCMNL83S18D969H»", "PAN «ACUPA7085R»", "«912-70-1234»", `{"taxId":"«12-3456789»"}`,
			"Steuer-ID: «36 574 261 809»", "cpf=«39053344705»", "ИНН: «123456789047»", "IRD number «49-091-850»",
		},
		misses: []string{"390.533.447-06", "39053344705", "tax_id: 17", "tax: 1234567", "tax_id: 2027-01-02", "inn: 123456789048"},
	}, {
		Name: "social_insurance",
		regex: `756\.\d{4}\.\d{4}\.\d\d|[12] \d\d \d\d (?:\d\d|2[AB]) \d{3} \d{3} \d\d|` +
			`[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] \d\d \d\d \d\d [A-D]`,
		confirm: confirmFormattedNumber(func(v []byte) bool {
			return hasNoChecksum(v) || identity.IsValid(v, identity.SwitzerlandAHV, identity.FranceNIR)
		}),
		keyRules: []keyRule{
			newDocumentRule("social insurance, national insurance, ni number, ni no, nino, 社保, 社会保障号, 年金番号, 국민연금번호, " +
				"sozialversicherungsnummer, svnr, sécurité sociale, sécu, num sécu, seguridad social, segurança social, " +
				"previdenza sociale, снилс, ahv, amka, ppsn, snils"),
			newChecksumRule("sin, nir, insee, nss, pps", identity.CanadaSIN, identity.FranceNIR, identity.IrelandPPS),
		},
		mask: newEdgeMask(0),
		hits: []string{
			"«756.9217.0769.85»", "«2 95 10 99 126 111 93»", "is «AB 12 34 56 C».", "NI number: «AB123456C»", "SIN «123 456 782»", "pps_no=«6433435F»",
			"Numéro de sécurité sociale : «295109912611193»", `{"num_secu":"«295109912611193»"}`, "n° sécu : «2951099126111»",
			"numSecu=«295109912611193»", "no_insee: «295109912611193»",
		},
		misses: []string{"756.9217.0769.86", "AB123456C", "sin 123456783", "sin = 0.8414709848", "pps: 1488095", "code_insee: 7505601", "nss 3.68.4-1234", "secure: 295109912611193"},
	}, {
		Name: "health_id",
		keyRules: []keyRule{newDocumentRule("health card, health insurance, health number, medical record, medicare, medicaid, mrn, nhs, " +
			"医保卡, 医保号, 保険証, 被保険者番号, 건강보험, versichertennummer, krankenversichertennummer, kvnr, carte vitale, " +
			"tarjeta sanitaria, cartão sus, tessera sanitaria, полис омс, ohip")},
		mask:   newEdgeMask(0),
		hits:   []string{"NHS number «943 476 5870»", `{"medicare_number":"«1EG4-TE5-MK73»"}`, "MRN: «00123456»", "Versichertennummer: «A123456789»"},
		misses: []string{"943 476 5870", "NHS 111", "medicare: 1234.56", "health_insurance: 250"},
	}, {
		Name: "passport",
		keyRules: []keyRule{
			newDocumentRule("passport, 护照, 護照, パスポート, 旅券, 여권, reisepass, passeport, pasaporte, passaporte, passaporto, паспорт, paspoort"),
		},
		mask: newEdgeMask(0),
		hits: []string{
			`{"passport_number":"«K1234567»"}`, "Passport no. «C01X00T47» expires", "护照号码：«E12345678»", "Паспорт: «45 06 123456»",
			"id,pasaporte\n1,«PAA123456»", "여권번호 «M12345678»",
		},
		misses: []string{`"passport": "0.7.0"`, "passport_expiry: 2027-01-02", "passport.use(strategy)", "passport: required", "K1234567"},
	}, {
		Name: "driving_licence",
		keyRules: []keyRule{
			newDocumentRule("driver license, drivers license, driver's license, driver licence, drivers licence, driver's licence, " +
				"driving license, driving licence, dl number, dl no, 驾驶证, 驾照, 免許証, 운전면허, führerschein, permis de conduire, " +
				"licencia de conducir, carteira de motorista, cnh, patente di guida, водительское удостоверение"),
		},
		mask: newEdgeMask(0),
		hits: []string{
			`{"drivers_license":"«D1234567»"}`, "Driver's license: «S123-456-78-901»", "Führerscheinnummer: «B072RRE2I55»",
			"fuehrerschein_nr: «B072RRE2I55»", "fuhrerschein: «B072RRE2I55»",
		},
		misses: []string{"license: Apache-2.0", "drivers_license: true", "driving licence since 2019"},
	}, {
		Name: "bank_account",
		keyRules: []keyRule{{
			names: "bank account, bank acct, account number, account num, account no, acct number, acct num, acct no, routing number, " +
				"sort code, 银行账号, 银行账户, 口座番号, 계좌, kontonummer, compte bancaire, numéro de compte, cuenta bancaria, " +
				"número de cuenta, conta bancária, conta corrente, conto corrente, номер счета, номер счёта, clabe",
			value: `\d(?:[ -]?\d){5,23}`, validate: isDocumentNumber,
		}},
		mask:   newEdgeMask(0),
		hits:   []string{`{"bank_account":"«000123456789»"}`, "Sort code «20-00-00», account no. «55779911»", "口座番号：«1234567»"},
		misses: []string{"account_id: 123456789012", "account: 55779911", "bank_account: 17", "bank_account_balance: 1234567"},
	}, {
		Name: "card_security_code",
		keyRules: []keyRule{{
			names: "cvv, cvc, security code, card verification, 安全码, セキュリティコード, 보안코드, prüfnummer, kartenprüfnummer, " +
				"cryptogramme, código de seguridad, código de segurança, codice di sicurezza, код безопасности",
			value: `\d{3,4}`,
		}},
		hits:   []string{`{"cvv":"«123»"}`, "CVC2: «0123»", "card,exp,cvv\nx,12/29,«123»", "código de seguridad: «123»"},
		misses: []string{"cvv_length: 3", "cvc_check: pass", "cvv: 12345"},
	}}
}

// selectNationalScheme returns the scheme whose notation v, a match of the regex of national_id, is written in.
func selectNationalScheme(v []byte) identity.Scheme {
	switch {
	case v[1] == '-':
		return identity.ThailandPIN
	case match.IsLetter(rune(v[1])):
		return identity.MexicoCURP
	case v[2] == '.' && v[5] == '.':
		return identity.BelgiumNN
	case v[1] == '.' || v[2] == '.':
		return identity.ChileRUT
	case match.IsDigit(rune(v[6])):
		return identity.SpainDNI
	case len(v) == len("000000-0000000"):
		return identity.KoreaRRN
	}
	return identity.FinlandHETU
}
