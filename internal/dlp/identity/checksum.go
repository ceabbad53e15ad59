package identity

import "strings"

// sumWeightedDigits returns the sum of each leading digit of number times its weight.
func sumWeightedDigits(number string, weights ...int) (sum int) {
	for i, weight := range weights {
		sum += getDigit(number, i) * weight
	}
	return sum
}

func getDigit(number string, index int) int { return int(number[index] - '0') }

// computeRemainder returns the decimal number modulo divisor.
func computeRemainder(number string, divisor int) (remainder int) {
	for i := range len(number) {
		remainder = (10*remainder + getDigit(number, i)) % divisor
	}
	return remainder
}

// parseTwoDigits returns the two-digit number at index.
func parseTwoDigits(number string, index int) int {
	return 10*getDigit(number, index) + getDigit(number, index+1)
}

func checkLuhn(number string) bool {
	sum := 0
	for i := range len(number) {
		digit := getDigit(number, i)
		if (len(number)-i)%2 == 0 {
			digit = 2*digit%10 + digit/5
		}
		sum += digit
	}
	return sum%10 == 0
}

// checkHybrid implements ISO 7064, MOD 11,10.
func checkHybrid(number string) bool {
	product, sum := 10, 0
	for i := range len(number) {
		sum = (product+getDigit(number, i)+9)%10 + 1
		product = 2 * sum % 11
	}
	return sum == 1
}

// checkVerhoeff multiplies the permuted digits in the dihedral group of order 10.
func checkVerhoeff(number string) bool {
	const permutation = "1576283094"
	product := 0
	for position := range len(number) {
		digit := getDigit(number, len(number)-1-position)
		for range position % 8 {
			digit = getDigit(permutation, digit)
		}
		rotation := product + digit
		if product >= 5 {
			rotation = product - digit + 10
		}
		product = rotation%5 + 5*((product/5+digit/5)%2)
	}
	return product == 0
}

func checkArgentina(n string) bool {
	return min(9, (11-sumWeightedDigits(n, 5, 4, 3, 2, 7, 6, 5, 4, 3, 2)%11)%11) == getDigit(n, 10)
}

func checkAustralia(n string) bool { return sumWeightedDigits(n, 1, 4, 3, 7, 5, 8, 6, 9, 10)%11 == 0 }

func checkAustria(n string) bool {
	return sumWeightedDigits(n, 3, 7, 9, 0, 5, 8, 4, 2, 1, 6)%11 == getDigit(n, 3)
}

// checkBelgium also tries the prefix 2, which applies to births from the year 2000.
func checkBelgium(n string) bool {
	expected := 97 - parseTwoDigits(n, 9)
	return computeRemainder(n[:9], 97) == expected || computeRemainder("2"+n[:9], 97) == expected
}

func checkBrazil(n string) bool {
	return 10*sumWeightedDigits(n, 10, 9, 8, 7, 6, 5, 4, 3, 2)%11%10 == getDigit(n, 9) &&
		10*sumWeightedDigits(n, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2)%11%10 == getDigit(n, 10)
}

func checkBulgaria(n string) bool {
	return sumWeightedDigits(n, 2, 4, 8, 5, 10, 9, 7, 3, 6)%11%10 == getDigit(n, 9)
}

func checkChile(n string) bool {
	n = strings.Repeat("0", 9-len(n)) + n
	return "0K987654321"[sumWeightedDigits(n, 3, 2, 7, 6, 5, 4, 3, 2)%11] == n[8]
}

func checkCzechia(n string) bool { return computeRemainder(n[:9], 11)%10 == getDigit(n, 9) }

func checkEstonia(n string) bool {
	remainder := sumWeightedDigits(n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1) % 11
	if remainder == 10 {
		remainder = sumWeightedDigits(n, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3) % 11
	}
	return remainder%10 == getDigit(n, 10)
}

// checkFinland skips the century sign, unless that was a hyphen and has been removed.
func checkFinland(n string) bool {
	return "0123456789ABCDEFHJKLMNPRSTUVWXY"[computeRemainder(n[:6]+n[len(n)-4:len(n)-1], 31)] == n[len(n)-1]
}

var corsicanDepartments = strings.NewReplacer("2A", "19", "2B", "18")

func checkFrance(n string) bool {
	return 97-computeRemainder(corsicanDepartments.Replace(n[:13]), 97) == parseTwoDigits(n, 13)
}

func checkIreland(n string) bool {
	const alphabet = "WABCDEFGHIJKLMNOPQRSTUV"
	sum := sumWeightedDigits(n, 8, 7, 6, 5, 4, 3, 2)
	if len(n) == 9 {
		sum += 9 * strings.IndexByte(alphabet, n[8])
	}
	return alphabet[sum%23] == n[7]
}

func checkItaly(n string) bool {
	const oddPositionValues = "BAFHJNPRTVCESULDGIMOQKWZYX" // as letters, with A for 0
	sum := 0
	for i := range 15 {
		value := int(n[i] - 'A')
		if n[i] <= '9' {
			value = getDigit(n, i)
		}
		if i%2 == 0 {
			value = int(oddPositionValues[value] - 'A')
		}
		sum += value
	}
	return sum%26 == int(n[15]-'A')
}

func checkJapan(n string) bool {
	return 10*sumWeightedDigits(n, 6, 5, 4, 3, 2, 7, 6, 5, 4, 3, 2)%11%10 == getDigit(n, 11)
}

func checkKorea(n string) bool {
	return (11-sumWeightedDigits(n, 2, 3, 4, 5, 6, 7, 8, 9, 2, 3, 4, 5)%11)%10 == getDigit(n, 12)
}

func checkMexico(n string) bool {
	const alphabet = "0123456789ABCDEFGHIJKLMN*OPQRSTUVWXYZ" // * stands for Ñ
	sum := 0
	for i := range 18 {
		sum += strings.IndexByte(alphabet, n[i]) * (18 - i)
	}
	return sum%10 == 0
}

func checkNetherlands(n string) bool { return sumWeightedDigits(n, 9, 8, 7, 6, 5, 4, 3, 2, 10)%11 == 0 }

func checkNewZealand(n string) bool {
	n = strings.Repeat("0", 9-len(n)) + n
	digit := 10 * sumWeightedDigits(n, 3, 2, 7, 6, 5, 4, 3, 2) % 11
	if digit == 10 {
		digit = 10 * sumWeightedDigits(n, 7, 4, 3, 2, 5, 2, 7, 6) % 11
	}
	return digit == getDigit(n, 8)
}

func checkNHS(n string) bool { return sumWeightedDigits(n, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)%11 == 0 }

func checkNorway(n string) bool {
	return sumWeightedDigits(n, 3, 7, 6, 1, 8, 9, 4, 5, 2, 1)%11 == 0 && sumWeightedDigits(n, 5, 4, 3, 2, 7, 6, 5, 4, 3, 2, 1)%11 == 0
}

func checkPoland(n string) bool { return sumWeightedDigits(n, 1, 3, 7, 9, 1, 3, 7, 9, 1, 3, 1)%10 == 0 }

func checkPortugal(n string) bool {
	return 10*sumWeightedDigits(n, 9, 8, 7, 6, 5, 4, 3, 2)%11%10 == getDigit(n, 8)
}

func checkRomania(n string) bool {
	remainder := sumWeightedDigits(n, 2, 7, 9, 1, 4, 6, 3, 5, 8, 2, 7, 9) % 11
	return remainder%10+remainder/10 == getDigit(n, 12)
}

func checkRussia(n string) bool {
	return sumWeightedDigits(n, 7, 2, 4, 10, 3, 5, 9, 4, 6, 8)%11%10 == getDigit(n, 10) &&
		sumWeightedDigits(n, 3, 7, 2, 4, 10, 3, 5, 9, 4, 6, 8)%11%10 == getDigit(n, 11)
}

// checkSpain reads the first letter of a foreigner's number, X, Y or Z, as 0, 1 or 2.
func checkSpain(n string) bool {
	if n[0] >= 'X' {
		n = string(rune(n[0]-'X'+'0')) + n[1:]
	}
	return "TRWAGMYFPDXBNJZSQVHLCKE"[computeRemainder(n[:8], 23)] == n[8]
}

func checkSwitzerland(n string) bool {
	return sumWeightedDigits(n, 1, 3, 1, 3, 1, 3, 1, 3, 1, 3, 1, 3, 1)%10 == 0
}

func checkThailand(n string) bool {
	return (11-sumWeightedDigits(n, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2)%11)%10 == getDigit(n, 12)
}

func checkTurkey(n string) bool {
	return sumWeightedDigits(n, 3, 1, 3, 1, 3, 1, 3, 1, 3, 1)%10 == 0 &&
		sumWeightedDigits(n, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)%10 == getDigit(n, 10)
}
