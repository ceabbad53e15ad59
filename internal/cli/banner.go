package cli

import (
	"cmp"
	"fmt"
	"strings"

	"mcp-guardian/internal/app"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/visible"
)

// maxBannerRules bounds the rules that the banner lists.
const maxBannerRules = 20

// bannerLineBreak continues a value of the banner in its column.
const bannerLineBreak = "\n             "

// printBanner prints the URL of each enabled server, the active rules and the client entry for all servers.
func (e *commandEnv) printBanner(running *app.App) {
	cfg, stage := running.ActiveConfig()
	base := cmp.Or(strings.TrimSuffix(string(cfg.PublicURL), "/"), running.URL)
	urls := []string{base + "/mcp   (all servers)"}
	for _, id := range cfg.ServerIDs() {
		if cfg.Servers[id].Enabled {
			urls = append(urls, base+"/mcp/"+id)
		}
	}
	if len(urls) > 1 {
		urls[len(urls)-1] += "   (older clients add /sse)"
	}
	if cfg.Auth.GetLoginIssuer() != nil {
		urls = append(urls, base+"/connect   (in a browser: a user's servers and accounts)")
	}
	rules := summarizeRules(&cfg.Policy, stage.DescribeRules())
	if cfg.ObserveOnly {
		rules = append([]string{"observe-only is set: nothing is denied or redacted"}, rules...)
	}
	console := running.AdminURL + "   (sign in with the token in " + cfg.DataFile(config.AdminTokenFile) + ")"
	if e.isInTerminal() { // redirected output is a log, which must not contain the sign-in code
		console = running.IssueSignInLink() + "   (this link signs you in once, within an hour)"
	}
	fmt.Fprintf(e.stderr, `
MCP Guardian is ready.

  Gateway    %s
  Console    %s
  Audit log  %s
  Rules      %s

For your MCP client:

  {"mcpServers": {"guardian": {"type": "http", "url": "%s/mcp"}}}

`, strings.Join(urls, bannerLineBreak), console, cfg.DataFile("audit"),
		strings.Join(rules, bannerLineBreak), base)
}

// summarizeRules returns one line for each rule, and one for the default action.
// sentences has the YAML rules first and the default action last.
func summarizeRules(policy *config.Policy, sentences []string) []string {
	var lines []string
	ruleCount := len(sentences) - 1
	for i, line := range sentences[:min(ruleCount, maxBannerRules)] {
		if i < len(policy.Rules) {
			rule := &policy.Rules[i]
			line = string(rule.Action) + " " + rule.Name
			if rule.Mode == config.Shadow || rule.Mode == "" && rule.Action != config.Allow && policy.Mode == config.Shadow {
				line += " (shadow mode)"
			}
			if description := strings.TrimSuffix(strings.TrimSpace(rule.Description), starterHint); description != "" {
				line += ": " + description
			}
		}
		lines = append(lines, visible.EscapeText(line))
	}
	if ruleCount > maxBannerRules {
		lines = append(lines, fmt.Sprintf(`and %d more, which "mcp-guardian check" lists`, ruleCount-maxBannerRules))
	}
	return append(lines, sentences[ruleCount])
}
