package clientconfig

import (
	"regexp"
	"slices"
	"strings"
)

// passwordOption takes its value without a separator in MySQL's tools, as in "-uroot -pvalue".
// It counts as such within maxUserOptionDistance words of a userOption, and is otherwise an option such as -port.
const (
	passwordOption        = "-p"
	maxUserOptionDistance = 8
)

var (
	optionName  = regexp.MustCompile(`^--?([A-Za-z][\w.-]*)$`)
	valueOption = regexp.MustCompile(`(?i)(?:token|secret|password|key)$`)
	assignment  = regexp.MustCompile(`(?s)^((--?)?([A-Za-z_][\w.-]*)=)(.*)$`)
	userOption  = regexp.MustCompile(`^(?:-u|--user\b)`)
)

// An argument is one word of a command, split into a prefix that stays text and a value that may be a secret.
type argument struct {
	prefix, text string
	name         string // of the option or variable that text is the value of, or ""
	isSecret     func(name, text string) bool
}

// parseArgument splits words[index], and selects the classification of its value.
func (c secretClassifier) parseArgument(words []string, index int) argument {
	a := argument{text: words[index], isSecret: c.isSecretArgument}
	if option := optionName.FindStringSubmatch(words[max(0, index-1)]); option != nil {
		// After a switch such as --no-auth, the word may be the next option.
		if !strings.HasPrefix(a.text, "-") || valueOption.MatchString(option[1]) {
			a.name = option[1]
		}
	}
	if a.name == "p" && packageRunner.MatchString(words[0]) && index <= 3 {
		a.name = "package"
	}
	password, isAttached := strings.CutPrefix(a.text, passwordOption)
	neighbors := words[max(0, index-maxUserOptionDistance):min(len(words), index+maxUserOptionDistance+1)]
	if isAttached && password != "" && a.name == "" && slices.ContainsFunc(neighbors, userOption.MatchString) {
		a.prefix, a.name, a.text = passwordOption, "password", password
	} else if match := assignment.FindStringSubmatch(a.text); match != nil && !a.isSecret(a.name, match[3]) {
		a.prefix, a.name, a.text = match[1], match[3], match[4]
		if match[2] == "" {
			a.isSecret = c.isSecretSetting
		}
	}
	return a
}

// hasSecretWord reports whether text has several words, as a shell command does, of which one is a secret argument.
func (c secretClassifier) hasSecretWord(text string) bool {
	words := strings.Fields(text)
	if len(words) < 2 {
		return false
	}
	for i := range words {
		if a := c.parseArgument(words, i); a.isSecret(a.name, a.text) {
			return true
		}
	}
	return false
}
