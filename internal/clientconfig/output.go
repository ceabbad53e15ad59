package clientconfig

import (
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/config"
)

// ClientEntry returns the server list that replaces the converted one, in the format of the same client.
func (c *Conversion) ClientEntry() json.RawMessage {
	return c.list.dialect.formatClientEntry(c.options.EndpointURL)
}

// ListServerIDs returns the ids of the enabled servers.
func (c *Conversion) ListServerIDs() []string {
	ids := []string{}
	for _, s := range c.servers {
		if !s.isDisabled {
			ids = append(ids, s.id)
		}
	}
	return ids
}

// GetSampleServerID returns the id of the first enabled server, or of the first server if none is enabled.
func (c *Conversion) GetSampleServerID() string {
	return append(c.ListServerIDs(), c.servers[0].id)[0]
}

// ListVariables returns the variables that must be set for the configuration to load.
func (c *Conversion) ListVariables() []Variable {
	var variables []Variable
	for _, s := range c.servers {
		for _, variable := range s.listVariables() {
			isListed := slices.ContainsFunc(variables, func(other Variable) bool { return other.Name == variable.Name })
			if !s.isDisabled && !isListed {
				variables = append(variables, variable)
			}
		}
	}
	return variables
}

func (s *server) listVariables() []Variable {
	var variables []Variable
	s.buildNode(func(v value) string {
		for _, segment := range v {
			if segment.variable.Name != "" && !segment.hasDefault {
				variables = append(variables, segment.variable)
			}
		}
		return ""
	})
	return variables
}

// DisableRejectedServers disables, with a warning, each server that would prevent the configuration from loading,
// such as a file server whose directory contains the policy. The policy directory must exist.
func (c *Conversion) DisableRejectedServers() {
	for _, s := range c.servers {
		if s.isDisabled {
			continue
		}
		if err := c.validateServer(s, true); err != nil {
			s.isDisabled = true
			c.addWarning(s, "is disabled: %v", err)
		}
	}
}

// validateServer loads a configuration of s alone, with sample values for its variables.
func (c *Conversion) validateServer(s *server, isEnabled bool) error {
	sample := *s
	sample.isDisabled = !isEnabled
	if slices.ContainsFunc(s.url, func(part segment) bool { return part.variable.Name != "" }) {
		sample.url = value{{text: "http://localhost"}}
	}
	node := sample.buildNode(func(v value) string { return config.EscapeVariables(v.expandValue("sample")) })
	text, err := config.FormatYAML(node)
	if err != nil {
		return err
	}
	text = "guardian:\n  servers:\n" + prefixLines(text, "    ")
	if isEnabled {
		text += "  policy: {paths: [policies]}\n"
	}
	if _, err = config.Parse(c.options.ConfigFile, []byte(text)); err != nil {
		return errors.New(errorPosition.ReplaceAllString(strings.TrimPrefix(err.Error(), c.options.ConfigFile), ""))
	}
	return nil
}

var errorPosition = regexp.MustCompile(`^[:\d]+ `)

// FormatServers returns the value of guardian.servers as YAML, with indentation before each line. A disabled server
// with variables is commented out, because the variables would have to be set.
func (c *Conversion) FormatServers(indentation string) (string, error) {
	var servers strings.Builder
	for _, s := range c.servers {
		text, err := config.FormatYAML(s.buildNode(value.formatValue))
		if err != nil {
			return "", err
		}
		if s.isDisabled && len(s.listVariables()) > 0 {
			text = prefixLines(text, "# ")
		}
		servers.WriteString(prefixLines(text, indentation))
	}
	return servers.String(), nil
}

func prefixLines(text, prefix string) string {
	return prefix + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n"+prefix) + "\n"
}

// buildNode returns a mapping from the id of s to its keys. format gives the text of each value.
func (s *server) buildNode(format func(value) string) *yaml.Node {
	keys := &yaml.Node{Kind: yaml.MappingNode}
	addKey := func(key string, node *yaml.Node) {
		keys.Content = append(keys.Content, config.NewStringNode(key), node)
	}
	addMapping := func(key string, values map[string]value) {
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			mapping.Content = append(mapping.Content, config.NewStringNode(name), config.NewStringNode(format(values[name])))
		}
		if len(values) > 0 {
			addKey(key, mapping)
		}
	}
	if s.name != s.id {
		addKey("name", config.NewLiteralNode(s.name))
	}
	if s.isDisabled {
		addKey("enabled", &yaml.Node{Kind: yaml.ScalarNode, Value: "false"})
	}
	if s.url != nil {
		addKey("url", config.NewStringNode(format(s.url)))
	} else {
		command := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, word := range s.command {
			command.Content = append(command.Content, config.NewStringNode(format(word)))
		}
		addKey("command", command)
	}
	if s.transport != "" {
		addKey("transport", config.NewStringNode(string(s.transport)))
	}
	if s.dir != nil {
		addKey("dir", config.NewStringNode(format(s.dir)))
	}
	addMapping("headers", s.headers)
	addMapping("env", s.env)
	return &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{config.NewStringNode(s.id), keys}}
}
