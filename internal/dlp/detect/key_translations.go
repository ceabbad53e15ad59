package detect

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"mcp-guardian/internal/dlp/match"
)

// extraKeyNames lists, by role, the translations and abbreviations of keys for secrets. A space in a name matches any
// separator, or none. Unlike the English words, these names match only at the start of a word.
var extraKeyNames = map[keyRole]string{
	password: "contraseña,mot de passe,passwort,kennwort,senha,palavra passe,wachtwoord,hasło,lösenord,salasana," +
		"heslo,şifre,kata sandi,mật khẩu,пароль,비밀번호,패스워드,暗証番号,كلمة المرور,पासवर्ड",
	maybePassword: "pw,mdp,clave,parola,암호",
	credential: "clave secreta,clave api,clé secrète,clé api,chave secreta,segredo,geheimnis,api schlüssel,chiave api," +
		"секрет,токен,ключ api,api ключ,토큰,시크릿,シークレット,トークン,apiキー,金鑰",
	anyKey: "creds,psk,pepper",
}

// An extraKey is a normalized name from extraKeyNames.
type extraKey struct {
	name []byte
	role keyRole
}

// getExtraKeys returns the names by their last byte, the longest first.
var getExtraKeys = sync.OnceValue(func() *[1 << 8][]extraKey {
	var index [1 << 8][]extraKey
	for r, names := range extraKeyNames {
		for _, name := range listSpellings(names) {
			normalized := appendNormalizedName(nil, []byte(name))
			keys := &index[normalized[len(normalized)-1]]
			*keys = append(*keys, extraKey{normalized, r})
			slices.SortFunc(*keys, func(a, b extraKey) int { return len(b.name) - len(a.name) })
		}
	}
	return &index
})

// getExtraKeyTriggers returns the auxiliary detectors that match extraKeyNames.
var getExtraKeyTriggers = sync.OnceValue(func() []*Detector {
	var keywords, abbreviations []string
	for _, names := range extraKeyNames {
		for _, name := range listSpellings(names) {
			if len(name) < match.MinKeywordLength {
				abbreviations = append(abbreviations, name)
			} else {
				keywords = append(keywords, name)
			}
		}
	}
	return compileDetectors("", []*Detector{
		{regex: `(?i:` + strings.Join(abbreviations, "|") + `)\b`, confirm: visitKey},
		{pattern: match.NewKeywordPattern(keywords, ""), inWord: true, confirm: visitKey},
	})
})

// classifyExtraKey returns the role of the name from extraKeyNames that key ends with, or noRole.
func classifyExtraKey(key []byte) keyRole {
	var buf [maxKeyLen]byte
	name := appendNormalizedName(buf[:0], key)
	if len(name) == 0 {
		return noRole
	}
	for _, extra := range getExtraKeys()[name[len(name)-1]] {
		if !bytes.HasSuffix(name, extra.name) {
			continue
		}
		// A short name must be a whole word: "enclave" does not end with the key "clave".
		if start := len(key) - len(extra.name); len(name) == len(extra.name) || len(extra.name) > len("parola") ||
			start > 0 && (key[start] > 0x7F || !isLower(toLower(rune(key[start-1]))) || startsWord(key, start)) {
			return extra.role
		}
	}
	return noRole
}

// isTranslatedText reports whether v is the caption of a password field in another language, or a sentence under one.
func isTranslatedText(key, v []byte) bool {
	if len(v) > maxKeyLen || isLower(rune(v[0])) && !bytes.ContainsRune(v, ' ') || isSecretLike(v) {
		return false
	}
	return classifyExtraKey(v) == password ||
		bytes.ContainsRune(v, ' ') && !isLower(rune(v[0])) && classifyExtraKey(key) == password
}
