package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
)

var (
	variableReference = regexp.MustCompile(`\$+\{([A-Za-z_][\w.]*)(:[^}]*)?\}`)
	variableName      = regexp.MustCompile(`^[A-Za-z_]\w*$`)

	// foreignPrefix matches the "input" of ${input:key}, and other tools' prefixes such as localEnv and vault.
	foreignPrefix = regexp.MustCompile(`^[a-z][A-Za-z0-9]*$`)
)

// expandVariables replaces ${NAME}, ${NAME:default}, the same after "env:", and ${file:PATH}.
// $${NAME} stands for the text ${NAME}.
func (d *decoder) expandVariables(text string) (string, error) {
	if !d.expand {
		return text, nil
	}
	var firstError error
	expanded := variableReference.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		value, err := d.resolveVariable(match[2 : len(match)-1])
		firstError = cmp.Or(firstError, err)
		return value
	})
	return expanded, firstError
}

// EscapeVariables returns text in a form that expands to itself.
func EscapeVariables(text string) string {
	return variableReference.ReplaceAllStringFunc(text, func(match string) string { return "$" + match })
}

// resolveVariable returns the value of ${reference}.
func (d *decoder) resolveVariable(reference string) (string, error) {
	prefix, rest, hasColon := strings.Cut(reference, ":")
	switch {
	case hasColon && prefix == "file":
		return d.readVariableFile(rest)
	case hasColon && (prefix == "env" || prefix == "Env"):
		return readEnvironmentVariable("env:", rest)
	case strings.Contains(prefix, "."):
		return "", fmt.Errorf("${%s} is another tool's syntax; write ${NAME} or ${file:PATH}, or $${%[1]s} for the text",
			reference)
	case hasColon && foreignPrefix.MatchString(prefix):
		// The text after the colon is left out of the message, as a default may be a secret.
		return "", fmt.Errorf(`the prefix "%s:" is not supported; write ${NAME} or ${file:PATH}, `+
			"or ${env:%[1]s:default} if %[1]s is an environment variable", prefix)
	}
	return readEnvironmentVariable("", reference)
}

func (d *decoder) readVariableFile(name string) (string, error) {
	path, err := d.resolvePath(name)
	if err != nil {
		return "", err
	}
	d.files = append(d.files, path)
	data, err := os.ReadFile(path)
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF")), err
}

// readEnvironmentVariable resolves a reference of the form NAME or NAME:default. prefix is for error messages.
func readEnvironmentVariable(prefix, reference string) (string, error) {
	name, fallback, hasDefault := strings.Cut(reference, ":")
	if !variableName.MatchString(name) {
		return "", fmt.Errorf("%q is not the name of an environment variable", name)
	}
	value, isSet := os.LookupEnv(name)
	if prefix == "" && foreignPrefix.MatchString(name) {
		prefix = "env:"
	}
	switch {
	case isSet:
		return value, nil
	case !hasDefault:
		return "", fmt.Errorf("the environment variable %s is not set; set it, or give a default as ${%s%[1]s:default}",
			name, prefix)
	case strings.HasPrefix(fallback, "-"):
		return "", fmt.Errorf(`the default of %s starts with "-", which a shell would drop; `+
			"write ${%s%[1]s:default}, or set the variable", name, prefix)
	}
	return fallback, nil
}
