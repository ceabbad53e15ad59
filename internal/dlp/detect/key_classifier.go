package detect

import (
	"bytes"
	"hash/maphash"
	"slices"
	"unicode"
	"unicode/utf8"

	"mcp-guardian/internal/dlp/match"
)

const (
	maxKeyLen   = 96
	maxKeyWords = 12
)

func isKeyChar(r rune) bool { return match.IsAlnum(r) || r == '_' || r == '-' }

// appendNormalizedName appends a name in lower case and without separators.
func appendNormalizedName(dst, name []byte) []byte {
	for _, r := range string(name) {
		if match.IsAlnum(r) {
			dst = append(dst, byte(r)|0x20)
		} else if !isOneOf(r, " _-.") {
			dst = utf8.AppendRune(dst, unicode.ToLower(r))
		}
	}
	return dst
}

// splitWords appends the words of a key: dbPassword2 has db, Password and 2.
func splitWords(words [][]byte, key []byte) [][]byte {
	start := 0
	for i := 0; i <= len(key); i++ {
		ends := i == len(key) || key[i] < utf8.RuneSelf && !match.IsAlnum(rune(key[i]))
		if i > start && (ends || startsWord(key, i)) {
			words, start = append(words, key[start:i]), i
		}
		if ends {
			start = i + 1
		}
	}
	return words
}

func startsWord(key []byte, i int) bool {
	a, b := rune(key[i-1]), rune(key[i])
	return isLower(a) && isUpper(b) || match.IsDigit(a) != match.IsDigit(b) || (a < utf8.RuneSelf) != (b < utf8.RuneSelf) ||
		isUpper(a) && isUpper(b) && i+1 < len(key) && isLower(rune(key[i+1]))
}

var (
	// qualifiers may follow the word that determines a key's role.
	qualifiers = newWordSet("value val hash hashed digest plain plaintext text clear raw string str confirm confirmation again new old " +
		"b base hex enc encrypted encoded prod production dev staging test live")
	// metadataPrefixes start a key that describes a secret and does not contain one.
	metadataPrefixes = newWordSet("has is use show hide require requires need needs allow enable forgot err error invalid missing no ask prompt skip label msg existing")
	passwordWords    = []string{"password", "passwords", "passwd", "passwort", "passphrase", "passcode", "pwd", "requirepass", "storepass", "keypass", "密码", "密碼", "口令", "パスワード"}
	secretWords      = []string{"secret", "apikey", "accesskey", "secretkey", "privatekey", "appkey", "authtoken", "accesstoken", "apitoken", "密钥", "秘钥", "令牌"}
	// cursorWords precede a "token" that is not a secret.
	cursorWords = newWordSet("page next prev previous continuation continue pagination paging cursor sync delta progress resume skip change " +
		"cancel cancellation idempotency request start end stop eos bos pad unk sep cls mask special first last current lookahead per key")
	grantWords = newWordSet("access refresh auth id api bearer session oauth private personal security bot secret jwt user admin app reset csrf xsrf")
	// secretKeyWords precede a "key" that is a secret, and plainKeyWords one that is not.
	secretKeyWords = newWordSet("api access secret private signing encryption auth license licence master account subscription app admin hmac jwt aes")
	plainKeyWords  = newWordSet("public pub publishable primary foreign partition sort cache routing idempotency object site host gpg row range hash lookup unique socket blob")
)

// classifyKey returns the role of the decoded key.
func (c *classifier) classifyKey(key []byte) keyRole {
	if d := c.scanner.byRole[field]; d != nil {
		var buf [maxKeyLen]byte
		last := key[bytes.LastIndexByte(key, '.')+1:]
		if d.fields.Has(string(appendNormalizedName(buf[:0], last))) ||
			len(last) < len(key) && d.fields.Has(string(appendNormalizedName(buf[:0], key))) {
			return field
		}
	}
	var buf [maxKeyWords][]byte
	words := splitWords(buf[:0], key)
	for len(words) > 1 && (isAllDigits(words[len(words)-1]) || qualifiers.has(words[len(words)-1])) {
		words = words[:len(words)-1]
	}
	if len(words) == 0 || len(words) > 1 && words[1][0] < utf8.RuneSelf && metadataPrefixes.has(words[0]) {
		return noRole
	}
	if name := key[bytes.LastIndexByte(key, '.')+1:]; bytes.HasPrefix(name, []byte("ER_")) ||
		bytes.HasPrefix(name, []byte("ERR_")) {
		return noRole // an error code
	}
	var before []byte
	if len(words) > 1 {
		before = words[len(words)-2]
	}
	last := words[len(words)-1]
	if r := classifyKeyWords(before, last); r != noRole {
		return r
	}
	return classifyExtraKey(key[:cap(key)-cap(last)+len(last)]) // without the qualifiers
}

// classifyKeyWords returns the role of a key from its last word and the one before it.
func classifyKeyWords(before, last []byte) keyRole {
	var buf [maxKeyLen]byte
	word := appendNormalizedName(buf[:0], last)
	endsIn := func(list []string) bool {
		return slices.ContainsFunc(list, func(suffix string) bool { return bytes.HasSuffix(word, []byte(suffix)) })
	}
	switch string(word) {
	case "pass", "pw":
		return maybePassword
	case "psk": // overrides extraKeyNames, which supplies the keyword
		return password
	case "by":
		return selectRoleIf(bytes.EqualFold(before, []byte("identified")), password)
	case "token":
		if grantWords.has(before) {
			return credential
		}
		return selectRoleIf(!cursorWords.has(before), maybeCredential)
	case "key":
		if secretKeyWords.has(before) {
			return credential
		}
		return selectRoleIf(!plainKeyWords.has(before), anyKey)
	case "keys", "tokens":
		return selectRoleIf(bytes.EqualFold(before, []byte("api")) || bytes.EqualFold(before, []byte("access")), credential)
	case "credential", "credentials", "auth", "secrets":
		return anyKey
	case "authorization", "cookie":
		return authorization
	}
	if stem, isKey := bytes.CutSuffix(word, []byte("key")); isKey && len(stem) > len("tur") &&
		isUpper(rune(last[len(last)-1])) && !endsIn(secretWords) {
		return selectRoleIf(!plainKeyWords.has(stem), anyKey) // MAPSKEY, but not TURKEY
	}
	if endsIn(passwordWords) {
		return password
	}
	return selectRoleIf(endsIn(secretWords), credential)
}

func selectRoleIf(ok bool, r keyRole) keyRole {
	if ok {
		return r
	}
	return noRole
}

// isKeyName reports whether value repeats the name of key, as in AccessToken = "access_token".
func isKeyName(value, key []byte) bool {
	if len(value) > maxKeyLen || bytes.ContainsFunc(value, match.IsDigit) {
		return false
	}
	var v, k [maxKeyLen]byte
	var buf [maxKeyWords][]byte
	valueName, keyName := appendNormalizedName(v[:0], value), appendNormalizedName(k[:0], key)
	if len(splitWords(buf[:0], value)) == 1 {
		return isUpper(rune(value[0])) && bytes.Equal(valueName, keyName) ||
			len(keyName) > len(valueName) && isUpper(rune(key[0])) && isLower(rune(key[1])) &&
				bytes.HasSuffix(keyName, valueName)
	}
	constant := !bytes.ContainsFunc(value, isLower) || bytes.HasPrefix(valueName, []byte("x"))
	return bytes.HasSuffix(keyName, valueName) || constant && containsKeyWord(value, key)
}

// containsKeyWord reports whether value contains the last word of key.
func containsKeyWord(value, key []byte) bool {
	var buf [maxKeyWords][]byte
	words := splitWords(buf[:0], key)
	return len(words) > 0 && bytes.Contains(bytes.ToLower(value), bytes.ToLower(words[len(words)-1]))
}

// A keyClass is the result of classifying a key or a column heading.
type keyClass struct {
	role  keyRole
	rules []*keyRule // if role is ruleKey
}

// keyCacheBits is the logarithm of the number of classified keys that one scan remembers.
const keyCacheBits = 8

// A keyCache is reused by later scans, which reset only isUsed.
type keyCache struct {
	isUsed  [1 << keyCacheBits / 64]uint64
	entries [1 << keyCacheBits]keyCacheEntry
}

var keyCacheSeed = maphash.MakeSeed()

// A keyCacheEntry holds the classes of the key at a span of the text. Each is computed on first use.
type keyCacheEntry struct {
	key span
	keyClass
	number              numberClass
	hasClass, hasNumber bool
}

// getKeyCacheEntry returns the entry for the text of key, so that a key that repeats in each row is classified once.
func (c *classifier) getKeyCacheEntry(key span) *keyCacheEntry {
	raw := c.Raw[key.Start:key.End]
	index := maphash.Bytes(keyCacheSeed, raw) >> (64 - keyCacheBits)
	entry, isUsed, bit := &c.keyCache.entries[index], &c.keyCache.isUsed[index/64], uint64(1)<<(index%64)
	if *isUsed&bit == 0 || !bytes.Equal(c.Raw[entry.key.Start:entry.key.End], raw) {
		*entry = keyCacheEntry{key: key}
		*isUsed |= bit
	}
	return entry
}

// getKeyClass classifies key, which is not empty.
func (c *classifier) getKeyClass(key span) keyClass {
	entry := c.getKeyCacheEntry(key)
	if !entry.hasClass {
		entry.keyClass, entry.hasClass = c.classifyName(c.decodeSpan(key)), true
	}
	return entry.keyClass
}

// classifyName classifies the decoded name of a key or column.
func (c *classifier) classifyName(name []byte) keyClass {
	r := c.classifyKey(name)
	if r == noRole || r == anyKey || c.scanner.byRole[r] == nil {
		if rules := c.scanner.keyRules.findRules(name); rules != nil {
			return keyClass{ruleKey, rules}
		}
	}
	return keyClass{role: r}
}
