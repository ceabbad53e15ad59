package detect

import (
	"bytes"
	"unicode"
	"unicode/utf8"

	"mcp-guardian/internal/dlp/match"
)

// newPersonalDetailDetectors returns the detectors of the opt-in group Personal, whose values only a key identifies.
func newPersonalDetailDetectors() []*Detector {
	return []*Detector{{
		Name: "birth_date",
		keyRules: []keyRule{{
			names: "date of birth, birth date, birthday, dob, born, born on, 出生日期, 生日, 生年月日, 생년월일, geburtsdatum, " +
				"date de naissance, date naissance, fecha de nacimiento, fecha nacimiento, data de nascimento, data nascimento, " +
				"data di nascita, data nascita, дата рождения",
			value: `\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:T[\d:.]{5,18}(?:Z|[+-]\d\d:?\d\d)?)?|\d{4}[年년] ?\d{1,2}[月월] ?\d{1,2}[日일]?|-?\d{8,13}|` +
				`\d{1,2}(?:st|nd|rd|th|\.)?[ -](?:de )?[A-Za-zäçéû]{3,10}[ -](?:de )?\d{4}|[A-Z][a-z]{2,8}\.? \d{1,2}(?:st|nd|rd|th)?,? \d{4}`,
		}},
		hits:   []string{`{"dateOfBirth":"«1988-04-12»"}`, "DOB: «April 12, 1988»", "出生日期：«1988年4月12日»", "id,dob\n1,«12/04/1988»"},
		misses: []string{"date: 1988-04-12", "dob: string", "dob = row.dob"},
	}, {
		Name: "postal_address",
		keyRules: []keyRule{
			{names: "street, street address, address line, postcode, postal code, zip code, straße, 住址, 住所, 邮编"},
			{names: "address, 地址, 주소, adresse, anschrift, dirección, endereço, indirizzo, адрес", validate: isPostalAddress},
		},
		hits:   []string{`{"billing_address":"«12 High Street, Leeds»"}`, "street: «Rua Augusta 10»", `{"地址":"«北京市朝阳区建国路1号»"}`},
		misses: []string{`{"ip_address":"203.0.113.9"}`, "address: 0x7ffe3c", `{"address":"db.example.com:5432"}`},
	}, {
		Name: "person_name",
		keyRules: []keyRule{{
			names: "first name, last name, middle name, full name, given name, family name, maiden name, surname, customer name, " +
				"patient name, employee name, contact name, cardholder, cardholder name, 姓名, 氏名, 성명, vorname, nachname, " +
				"prénom, nom de famille, apellido, apellidos, nombre completo, sobrenome, nome completo, cognome, фамилия, фио",
			validate: func(v []byte) bool { return bytes.ContainsFunc(v, unicode.IsLetter) && !bytes.ContainsAny(v, "/_") },
		}},
		hits:   []string{`{"first_name":"«Ann»","lastName":"«O'Brien»"}`, "id,full name\n1,«Ann Lee»", `{"姓名":"«李明»"}`},
		misses: []string{`{"name":"query_db"}`, `{"full_name":"org/repo"}`, "first_name: string", "firstName = form.first"},
	}, {
		Name: "salary",
		keyRules: []keyRule{{
			names: "salary, wage, wages, annual income, base pay, gross pay, net pay, compensation, 工资, 薪资, 薪水, 給与, 年収, 급여, 연봉, " +
				"gehalt, salaire, sueldo, salário, stipendio, зарплата, оклад",
			validate: func(v []byte) bool { return bytes.ContainsFunc(v, match.IsDigit) },
		}},
		hits:   []string{`{"base_salary":«85000»}`, "Salary: «$85,000»", "name,gehalt\nAnn,«4200.50»"},
		misses: []string{"salary_currency: EUR", "salary: confidential"},
	}}
}

// isPostalAddress distinguishes a postal address from a network, memory or e-mail address.
func isPostalAddress(v []byte) bool {
	first, _ := utf8.DecodeRune(v)
	return isCJK(first) || bytes.ContainsRune(v, ' ') && bytes.ContainsFunc(v, unicode.IsLetter) && !bytes.ContainsAny(v, "@:")
}
