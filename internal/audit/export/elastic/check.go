package elastic

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"mcp-guardian/internal/protocol/rawjson"
)

// CheckConnection returns an error if the cluster cannot be used, or another template than the gateway's applies
// to the data stream. It returns warnings for what does not stop shipping. It writes nothing.
func (c *Client) CheckConnection(ctx context.Context) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	stream, err := c.getStream(ctx)
	if err != nil {
		return nil, err
	}
	if !stream.Exists() {
		return nil, c.checkTemplatePriority(ctx)
	}
	if err := c.checkStreamTemplate(stream); err != nil {
		return nil, err
	}
	switch missing, err := c.findMissingFields(ctx, stream); {
	case err != nil:
		warnings = append(warnings, err.Error())
	case len(missing) > 0:
		warnings = append(warnings, formatMissingFields(missing)+"; "+mappingAdvice)
	}
	return warnings, nil
}

// checkStreamTemplate verifies the template that the stream's next backing index will get.
func (c *Client) checkStreamTemplate(stream rawjson.Value) error {
	if name := stream.Get("template").Str(); name != "" && name != c.stream {
		return fmt.Errorf(`the data stream uses the index template %.100q, expected %q; install the output of `+
			`"mcp-guardian audit template" under that name, with a higher priority than the other`, name, c.stream)
	}
	return nil
}

// checkTemplatePriority verifies that a data stream which does not exist yet will get the gateway's template.
func (c *Client) checkTemplatePriority(ctx context.Context) error {
	query := formatFilterQuery(
		"index_templates.name", "index_templates.index_template.index_patterns", "index_templates.index_template.priority",
		"index_templates.index_template.version", "index_templates.index_template._meta.owner", "error",
	)
	body, err := c.sendRequest(ctx, "reading the index templates", http.MethodGet, "/_index_template"+query, nil)
	switch {
	case hasStatus(err, http.StatusNotFound): // the cluster has none
		return nil
	case err != nil:
		return fmt.Errorf("the data stream does not exist, and the gateway cannot create it: %w", err)
	}
	own := c.parseTemplate()
	priority := parseInt(own.Get("priority"))
	var otherName string
	var otherPriority int
	for found := range body.Get("index_templates").Elements() {
		name, installed := found.Get("name").Str(), found.Get("index_template")
		installedPriority := parseInt(installed.Get("priority"))
		switch {
		case name == c.stream && isOutdated(installed, own):
			priority = max(priority, installedPriority)
		case name == c.stream:
			priority = installedPriority
		case matchesAnyPattern(installed.Get("index_patterns"), c.stream) && installedPriority >= otherPriority:
			otherName, otherPriority = name, installedPriority
		}
	}
	if otherName != "" && otherPriority >= priority {
		return fmt.Errorf("the index template %.100q matches the data stream with priority %d; it must be below the %d of %q",
			otherName, otherPriority, priority, c.stream)
	}
	return nil
}

func matchesAnyPattern(patterns rawjson.Value, name string) bool {
	for pattern := range patterns.Elements() {
		expression := "^" + strings.ReplaceAll(regexp.QuoteMeta(pattern.Str()), `\*`, ".*") + "$"
		if isMatch, _ := regexp.MatchString(expression, name); isMatch { // quoted text compiles
			return true
		}
	}
	return false
}
