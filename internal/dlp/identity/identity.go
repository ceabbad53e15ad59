// Package identity validates national identity, tax, social insurance and health numbers by format and checksum.
package identity

import (
	"bytes"
	"slices"

	"mcp-guardian/internal/dlp/match"
)

// A Scheme is one country's numbering system.
type Scheme int

// The schemes that have a checksum.
const (
	ArgentinaCUIT Scheme = iota
	AustraliaTFN
	AustriaVNR
	BelgiumNN
	BrazilCPF
	BulgariaEGN
	CanadaSIN
	ChileRUT
	CroatiaOIB
	CzechiaRC
	EstoniaIK
	FinlandHETU
	FranceNIR
	GermanyIDNR
	GreeceAMKA
	IndiaAadhaar
	IrelandPPS
	IsraelID
	ItalyFiscalCode
	JapanMyNumber
	KoreaRRN
	MexicoCURP
	NetherlandsBSN
	NewZealandIRD
	NorwayBirthNumber
	PolandPESEL
	PortugalNIF
	RomaniaCNP
	RussiaINN
	SouthAfricaID
	SpainDNI
	SwedenPersonalNumber
	SwitzerlandAHV
	ThailandPIN
	TurkeyKimlik
	UnitedKingdomNHS
	schemeCount
)

// A schemeDefinition applies to a number in upper case without separators. verifyChecksum requires that it has the format.
type schemeDefinition struct {
	hasFormat      func(number []byte) bool
	verifyChecksum func(number string) bool
}

func newDefinition(format string, verifyChecksum func(string) bool) schemeDefinition {
	return schemeDefinition{match.CompilePrefixTest(format + "$"), verifyChecksum}
}

var definitions = [schemeCount]schemeDefinition{
	ArgentinaCUIT:        newDefinition(`2[0347]\d{9}`, checkArgentina),
	AustraliaTFN:         newDefinition(`\d{9}`, checkAustralia),
	AustriaVNR:           newDefinition(`[1-9]\d{3}[0-7]\d[01]\d{3}`, checkAustria),
	BelgiumNN:            newDefinition(`\d\d[0-5]\d[0-3]\d{6}`, checkBelgium),
	BrazilCPF:            newDefinition(`\d{11}`, checkBrazil),
	BulgariaEGN:          newDefinition(`\d\d[0-5]\d[0-3]\d{5}`, checkBulgaria),
	CanadaSIN:            newDefinition(`[1-79]\d{8}`, checkLuhn),
	ChileRUT:             newDefinition(`\d{7,8}[\dK]`, checkChile),
	CroatiaOIB:           newDefinition(`\d{11}`, checkHybrid),
	CzechiaRC:            newDefinition(`\d{4}[0-3]\d{5}`, checkCzechia),
	EstoniaIK:            newDefinition(`[1-6]\d\d(?:0[1-9]|1[0-2])[0-3]\d\d{4}`, checkEstonia),
	FinlandHETU:          newDefinition(`[0-7]\d[01]\d{3}[A-FU-Y]?\d{3}[\dA-Y]`, checkFinland),
	FranceNIR:            newDefinition(`[1-478]\d{4}(?:\d\d|2[AB])\d{8}`, checkFrance),
	GermanyIDNR:          newDefinition(`[1-9]\d{10}`, checkHybrid),
	GreeceAMKA:           newDefinition(`[0-7]\d[01]\d{3}\d{5}`, checkLuhn),
	IndiaAadhaar:         newDefinition(`[2-9]\d{11}`, checkVerhoeff),
	IrelandPPS:           newDefinition(`\d{7}[A-W][ABHW]?`, checkIreland),
	IsraelID:             newDefinition(`\d{9}`, checkLuhn),
	ItalyFiscalCode:      newDefinition(`[A-Z]{6}[\dL-V]{2}[A-T][\dL-V]{2}[A-Z][\dL-V]{3}[A-Z]`, checkItaly),
	JapanMyNumber:        newDefinition(`\d{12}`, checkJapan),
	KoreaRRN:             newDefinition(`\d\d(?:0[1-9]|1[0-2])[0-3]\d\d{7}`, checkKorea),
	MexicoCURP:           newDefinition(`[A-Z]{4}\d\d(?:0[1-9]|1[0-2])[0-3]\d[HMX][A-Z]{5}[\dA-Z]\d`, checkMexico),
	NetherlandsBSN:       newDefinition(`\d{9}`, checkNetherlands),
	NewZealandIRD:        newDefinition(`\d{8,9}`, checkNewZealand),
	NorwayBirthNumber:    newDefinition(`[0-7]\d{10}`, checkNorway),
	PolandPESEL:          newDefinition(`\d{4}[0-3]\d{6}`, checkPoland),
	PortugalNIF:          newDefinition(`[1-9]\d{8}`, checkPortugal),
	RomaniaCNP:           newDefinition(`[1-9]\d\d(?:0[1-9]|1[0-2])[0-3]\d\d{6}`, checkRomania),
	RussiaINN:            newDefinition(`\d{12}`, checkRussia),
	SouthAfricaID:        newDefinition(`\d\d(?:0[1-9]|1[0-2])[0-3]\d\d{4}[012]\d\d`, checkLuhn),
	SpainDNI:             newDefinition(`[\dXYZ]\d{7}[A-Z]`, checkSpain),
	SwedenPersonalNumber: newDefinition(`\d\d[01]\d{7}`, checkLuhn),
	SwitzerlandAHV:       newDefinition(`756\d{10}`, checkSwitzerland),
	ThailandPIN:          newDefinition(`[1-8]\d{12}`, checkThailand),
	TurkeyKimlik:         newDefinition(`[1-9]\d{10}`, checkTurkey),
	UnitedKingdomNHS:     newDefinition(`\d{10}`, checkNHS),
}

// IsValid reports whether value is a number of one of the schemes, or of any scheme if none is given. Separators and
// letter case are ignored. A number that repeats one digit is a placeholder, and is invalid.
func IsValid(value []byte, schemes ...Scheme) bool {
	number := make([]byte, 0, len(value))
	for _, b := range bytes.ToUpper(value) {
		if match.IsAlnum(rune(b)) {
			number = append(number, b)
		}
	}
	if len(number) == 0 || bytes.Count(number, number[:1]) == len(number) {
		return false
	}
	for scheme, d := range definitions {
		isSelected := len(schemes) == 0 || slices.Contains(schemes, Scheme(scheme))
		if isSelected && d.hasFormat(number) && d.verifyChecksum(string(number)) {
			return true
		}
	}
	return false
}
