package identity

import (
	"testing"

	"pgregory.net/rapid"
)

// validNumbers holds published example numbers.
var validNumbers = [schemeCount]string{
	ArgentinaCUIT:        "20-05536168-2",
	AustraliaTFN:         "123 456 782",
	AustriaVNR:           "1237 010180",
	BelgiumNN:            "85.07.30-033.28",
	BrazilCPF:            "390.533.447-05",
	BulgariaEGN:          "8032056031",
	CanadaSIN:            "123-456-782",
	ChileRUT:             "76.086.428-5",
	CroatiaOIB:           "33392005961",
	CzechiaRC:            "710319/2745",
	EstoniaIK:            "36805280109",
	FinlandHETU:          "131052-308T",
	FranceNIR:            "2 95 10 99 126 111 93",
	GermanyIDNR:          "36 574 261 809",
	GreeceAMKA:           "01013099997",
	IndiaAadhaar:         "2341 2341 2346",
	IrelandPPS:           "6433435F",
	IsraelID:             "03933742-3",
	ItalyFiscalCode:      "RCCMNL83S18D969H",
	JapanMyNumber:        "6214 9832 0257",
	KoreaRRN:             "971013-9019902",
	MexicoCURP:           "BOXW310820HNERXN09",
	NetherlandsBSN:       "1112.22.333",
	NewZealandIRD:        "49-091-850",
	NorwayBirthNumber:    "151086 95088",
	PolandPESEL:          "44051401359",
	PortugalNIF:          "501 964 843",
	RomaniaCNP:           "1630615123457",
	RussiaINN:            "123456789047",
	SouthAfricaID:        "7503305044089",
	SpainDNI:             "54362315-K",
	SwedenPersonalNumber: "880320-0016",
	SwitzerlandAHV:       "756.9217.0769.85",
	ThailandPIN:          "3-1006-00445-63-5",
	TurkeyKimlik:         "17291716060",
	UnitedKingdomNHS:     "943 476 5870",
}

func TestEachSchemeAcceptsItsExampleAndRejectsAnotherLastCharacter(t *testing.T) {
	for scheme, number := range validNumbers {
		if !IsValid([]byte(number), Scheme(scheme)) {
			t.Errorf("scheme %d rejects %q", scheme, number)
		}
		altered := []byte(number)
		if altered[len(altered)-1] ^= 1; IsValid(altered, Scheme(scheme)) {
			t.Errorf("scheme %d accepts %q", scheme, altered)
		}
	}
}

func TestSeparatorsAndLetterCaseDoNotChangeValidity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.StringMatching(`[0-9X]?[0-9]{6,14}[0-9K]?`).Draw(t, "number")
		formatted := []byte(number[:3] + "." + number[3:5] + " -" + number[5:])
		formatted[len(formatted)-1] |= 0x20
		if IsValid([]byte(number)) != IsValid(formatted) {
			t.Fatalf("%q and %q differ in validity", number, formatted)
		}
	})
}
