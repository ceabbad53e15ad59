package clientconfig

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// These heuristics prefer false positives: a false positive costs the user one variable, and a false negative writes
// a secret to a file that is meant for version control.

const secretWords = `(?:token|secret|passw|passphrase|passcode|pwd|credential|bearer|cookie|signature|apikey|` +
	`authorization|(?:keys?|pass|ps?w|psk|salt|pepper|pat|pin|auth|dsn|jwt|creds?|session)(?:[^a-z]|$))`

// wordPattern matches a name such as "home" or "MyFiles". A name with trailing digits does not count, because many
// passwords have that form.
const wordPattern = `(?:[A-Za-z][a-z]{2,}|[A-Z][a-z]+[A-Z][a-z]{3,}|(?:[A-Z][a-z]{2,}){2,})`

// placeholder stands for a variable reference in the text that is classified.
const placeholder = "\x00"

var (
	secretName = regexp.MustCompile(`(?i)` + secretWords)
	// secretAssignment matches a value after a secret's name, as in JSON, a header, a DSN or a shell command.
	secretAssignment = regexp.MustCompile(`(?i)(?:(?:token|secret|passw(?:or)?d|pwd|pass|key|auth|authorization|` +
		`cookie|credentials?|passphrase|passcode|(?:^|[^a-z])(?:pat|pw|pin|jwt|creds?))` +
		`[\\"']*\s*[:=]|\b(?:bearer|basic)\s|(?:^|\s)--?[\w-]*(?:token|secret|passw(?:or)?d|key)\s)` +
		`[\s\\"']*[^\s\\"'\x00]`)
	schemeBeforeReference = regexp.MustCompile(`(?i)\b(?:bearer|basic|token) +\x00`)
	userInfo              = regexp.MustCompile(`://[^/\s:@\x00]+@|:[^\s/\x00]\S*@[\w(\[\x00]|://[^\s/]*:/\S*@`)
	oracleLogon           = regexp.MustCompile(`(?:^|[\s=:])\w+/[^\s/@\x00]+@(?://|\(|[\w.-]+:\d+[/:])`)
	urlParameter          = regexp.MustCompile(`://\S*[?&#;](?:[^=&\x00]*=[^&\x00]|[^=&\x00]+$)`)
	uuid                  = regexp.MustCompile(`(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	alphanumericRun       = regexp.MustCompile(`[A-Za-z0-9]{12,}`)

	// slashedToken matches a text with a slash or backslash, no white space, and no prefix such as "./" or "~/".
	slashedToken = regexp.MustCompile(`^(?:[A-Za-z0-9+]\S*)?[/\\]\S*$`)
	// pathWord matches a drive, or a word that is delimited as in a path or URL.
	pathWord = regexp.MustCompile(`^(?:[A-Z]:/|[A-Za-z]:\\)|(?:^|[/\\._:@-])` + wordPattern + `(?:$|[/\\._:@-])`)
	// longBase64 matches a text that is long enough for a key, and to contain one word by chance.
	longBase64 = regexp.MustCompile(`^[A-Za-z0-9+/]{16,}$`)
	// evidentPath matches a text with a standard top-level directory or two words.
	evidentPath = regexp.MustCompile(`^/(?:home|Users|Volumes|app|data|etc|media|mnt|opt|root|run|srv|tmp|usr|var)/|` +
		`(?:^|/)` + wordPattern + `/(?:.*/)?` + wordPattern + `(?:/|$)`)
	// paddedBase64 matches base64 that ends in padding.
	paddedBase64 = regexp.MustCompile(`^[A-Za-z0-9+/]+==?$`)

	plainValue  = regexp.MustCompile(`(?i)^(?:|true|false|yes|no|on|off|[01])$`)
	pathOrURL   = regexp.MustCompile(`^(?:(?:~|\.{1,2}|[A-Za-z]:|\x00)?[/\\]|https?://)`)
	onlyScheme  = regexp.MustCompile(`(?i)^(?:(?:bearer|basic|token) +)?[\x00:;,= ]+$`)
	headerFlag  = regexp.MustCompile(`^(?:H|headers?)$`)
	pathName    = regexp.MustCompile(`(?i)(?:file|path|dir|directory|^google_application_credentials)$`)
	settingName = regexp.MustCompile(`(?i)(?:^|[_-])(?:level|env|mode|region|host|port|timeout|transport|version|lang|` +
		`locale|tz|encoding|format|profile|user|username|database|toolsets|accept|agent|content-type)$`)
)

// A secretClassifier decides which values of a server list become variables.
type secretClassifier struct {
	detectSecret func(text string) bool
}

// containsSecret reports whether text has the form of a secret or embeds one, whatever its name is.
func (c secretClassifier) containsSecret(text string) bool {
	text = schemeBeforeReference.ReplaceAllString(text, placeholder)
	for _, pattern := range []*regexp.Regexp{secretAssignment, userInfo, oracleLogon, urlParameter, uuid} {
		if pattern.MatchString(text) {
			return true
		}
	}
	return slices.ContainsFunc(alphanumericRun.FindAllString(text, -1), isRandomText) || isRandomPath(text) ||
		c.detectSecret(text)
}

// isRandomPath reports whether text only resembles a path, as a password or base64 with a slash does: it is padded
// base64, or it mixes letter cases and has too few words.
func isRandomPath(text string) bool {
	isMixed := strings.ContainsFunc(text, unicode.IsUpper) && strings.ContainsFunc(text, unicode.IsLower)
	lacksWords := !pathWord.MatchString(text) || longBase64.MatchString(text) && !evidentPath.MatchString(text)
	return slashedToken.MatchString(text) && (paddedBase64.MatchString(text) || isMixed && lacksWords)
}

// isRandomText reports whether an alphanumeric run is too long, or changes character class too often, to be a name.
func isRandomText(run string) bool {
	const maxNameLength, maxClassChanges = 31, 3
	changeCount := 0
	for i := 1; i < len(run); i++ {
		previous, current := rune(run[i-1]), rune(run[i])
		if unicode.IsDigit(previous) != unicode.IsDigit(current) || unicode.IsLower(previous) && unicode.IsUpper(current) {
			changeCount++
		}
	}
	return len(run) > maxNameLength || changeCount > maxClassChanges
}

// isSecretArgument classifies a command argument. flag is the name of the option that text belongs to, or "".
func (c secretClassifier) isSecretArgument(flag, text string) bool {
	if plainValue.MatchString(text) || onlyScheme.MatchString(text) {
		return false
	}
	if name, headerValue, ok := strings.Cut(text, ":"); ok && headerFlag.MatchString(flag) {
		return c.isSecretSetting(name, strings.TrimSpace(headerValue))
	}
	isSecretFlag := secretName.MatchString(flag) || flag == "k" ||
		strings.EqualFold(flag, "p") && !callbackPort.MatchString(text) ||
		(flag == "u" || flag == "user") && strings.Contains(text, ":")
	return isSecretFlag && (!pathName.MatchString(flag) || !pathOrURL.MatchString(text)) ||
		c.containsSecret(text) || c.hasSecretWord(text)
}

// isSecretSetting classifies the value of an environment variable or header. It is a secret unless its name or form
// shows otherwise.
func (c secretClassifier) isSecretSetting(name, text string) bool {
	if plainValue.MatchString(text) || onlyScheme.MatchString(text) {
		return false
	}
	isSetting := settingName.MatchString(name) || pathOrURL.MatchString(text)
	return !isSetting || strings.Contains(strings.ToLower(name), "webhook") || c.isSecretArgument(name, text)
}
