package cli

import (
	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/config"
)

// A starterConfig is the part of the configuration that serve builds from its flags.
type starterConfig struct {
	Guardian struct {
		Listen  string                   `yaml:"listen,omitempty"`
		Admin   starterAdmin             `yaml:"admin,omitempty"`
		DataDir string                   `yaml:"data-dir,omitempty"`
		Servers map[string]starterServer `yaml:"servers"`
		Policy  struct {
			Rules []starterRule `yaml:"rules"`
		} `yaml:"policy"`
	} `yaml:"guardian"`
}

type starterAdmin struct {
	Listen string `yaml:"listen,omitempty"`
}

type starterServer struct {
	URL     string   `yaml:"url,omitempty"`
	Command []string `yaml:"command,omitempty"`
}

// A starterRule is a scaffold rule without exempt-roles, because no caller has roles without an issuer.
type starterRule struct {
	Name        string   `yaml:"name"`
	Description string   `yaml:"description"`
	Action      string   `yaml:"action"`
	Match       string   `yaml:"match"`
	Keywords    []string `yaml:"keywords"`
}

// starterHint is appended to the description of each starter rule, which a denied caller receives.
const starterHint = `. To change the starter rules, run "mcp-guardian init" and edit ` + config.DefaultFile

// loadConfig returns the configuration for one server, with the rules that init writes.
func (a *serveFlags) loadConfig() (*config.Config, error) {
	text, err := scaffold.ReadFile("scaffold/" + config.DefaultFile)
	if err != nil {
		return nil, err
	}
	var file starterConfig
	if err := yaml.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	settings := &file.Guardian
	for i := range settings.Policy.Rules {
		settings.Policy.Rules[i].Description += starterHint
	}
	server := starterServer{URL: config.EscapeVariables(a.url)}
	for _, word := range a.command {
		server.Command = append(server.Command, config.EscapeVariables(word))
	}
	settings.Servers = map[string]starterServer{config.EscapeVariables(a.name): server}
	settings.Listen = config.EscapeVariables(a.listen)
	settings.Admin.Listen = config.EscapeVariables(a.admin)
	settings.DataDir = config.EscapeVariables(a.dataDir)
	if text, err = yaml.Marshal(file); err != nil {
		return nil, err
	}
	return config.Parse(config.CommandLine, text)
}
