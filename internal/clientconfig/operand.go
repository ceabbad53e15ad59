package clientconfig

import (
	"regexp"
	"strings"
)

var (
	// launcherWord matches the commands and subcommands that precede the name of a server's program or package.
	launcherWord = regexp.MustCompile(`(?i)(?:^|[/\\])(?:node|deno|bun|npm|tsx|python[\d.]*|py|uvx?|pipx|poetry|java|dotnet|go|` +
		`cargo|docker|podman|env|wsl|run|exec|tool)(?:\.cmd|\.exe)?$`)
	// launcherSwitch matches the options of launchers after which the next word is not a value, or is the program.
	launcherSwitch = regexp.MustCompile(`^(?:-[ymiq]|-it|-jar|--(?:yes|rm|init|interactive|quiet))$`)
	// plainOperand matches the operands whose form shows that they are not a password: a path, URL, file name, host or
	// port, the name of an MCP package, a common subcommand, a variable's name, or a very short text.
	plainOperand = regexp.MustCompile(`(?s)[/\\\s]|^[\w-]+(?:\.[\w-]+)*\.(?:[a-z]{1,10}|\d+\.\d+)(?::\d+)?$|` +
		`^(?:localhost(?::\d+)?|\d{1,5}|.{0,3}|\W*|\$\{.*\}|\$[A-Z_]+)$|` +
		`^(?:[a-z\d]+[-_])*(?:mcp|server)(?:[-_@][a-z\d.]+)*$|^(?:stdio|sse|http|serve|start|run|gateway|proxy|latest)$`)
)

// isProgramOperand reports whether words[index] is a positional argument of the server's program.
func isProgramOperand(words []string, index int) bool {
	isPositional := func(i int) bool {
		followsOption := i > 0 && optionName.MatchString(words[i-1]) && !launcherSwitch.MatchString(words[i-1])
		return !followsOption && !strings.HasPrefix(words[i], "-") && !assignment.MatchString(words[i])
	}
	for i, word := range words[:index] {
		if isProgram := isPositional(i) && !launcherWord.MatchString(word) && !packageRunner.MatchString(word); isProgram {
			return isPositional(index)
		}
	}
	return false
}

// isSecretOperand classifies a positional argument of the server's program. No option names it, so it is a secret
// unless its form shows otherwise.
func (c secretClassifier) isSecretOperand(name, text string) bool {
	isPlain := plainValue.MatchString(text) || plainOperand.MatchString(text) || strings.Contains(text, placeholder)
	return !isPlain || c.isSecretArgument(name, text)
}
