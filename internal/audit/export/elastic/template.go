package elastic

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"net/http"
	"strconv"

	"mcp-guardian/internal/protocol/rawjson"
)

// A change to the template needs a higher "version" in it to reach a cluster.
//
//go:embed template.json
var template []byte

// BuildTemplate returns the index template for a data stream.
func BuildTemplate(stream string) []byte {
	return bytes.Replace(template, []byte(`"DATA_STREAM"`), rawjson.Quote(stream), 1)
}

func (c *Client) parseTemplate() rawjson.Value {
	parsed, _ := rawjson.Parse(BuildTemplate(c.stream), rawjson.Limits{}) // the embedded file is valid JSON
	return parsed
}

// getStream returns the cluster's description of the data stream, which is missing if there is none.
func (c *Client) getStream(ctx context.Context) (rawjson.Value, error) {
	body, err := c.sendRequest(ctx, "looking for the data stream", http.MethodGet, "/_data_stream/"+c.stream, nil)
	if hasStatus(err, http.StatusNotFound) && body.Get("error", "type").Exists() {
		return rawjson.Value{}, nil
	}
	if err == nil && !body.Get("data_streams").Exists() {
		err = errors.New("the reply names no data streams; is this the address of Elasticsearch?")
	}
	for stream := range body.Get("data_streams").Elements() {
		return stream, err
	}
	return rawjson.Value{}, err
}

// GetWarning returns the template or mapping problem that prepareDataStream last found, or nil. It does not stop
// shipping.
func (c *Client) GetWarning() error { return c.warning }

// prepareDataStream creates the data stream if needed; otherwise the first write would create a plain index with a
// dynamic mapping. It runs at startup and after each failure, which is also when lines may be resent.
func (c *Client) prepareDataStream(ctx context.Context) error {
	stream, err := c.getStream(ctx)
	if err != nil {
		return err
	}
	c.mayResendAcrossRollover = parseInt(stream.Get("generation")) > 1
	isOwned, templateErr := c.installTemplate(ctx, stream.Exists())
	if templateErr != nil && (!stream.Exists() || !isPermanentError(templateErr)) {
		return templateErr
	}
	if !stream.Exists() {
		body, err := c.sendRequest(ctx, "creating the data stream", http.MethodPut, "/_data_stream/"+c.stream, nil)
		if err != nil && !body.Get("error", "type").EqualsString("resource_already_exists_exception") { // another replica created it
			return err
		}
	}
	if stream, err = c.getStream(ctx); err != nil {
		return err
	}
	var mappingErr error
	if isOwned {
		mappingErr = c.addMissingFields(ctx, stream)
	}
	if mappingErr != nil && !isPermanentError(mappingErr) {
		return mappingErr
	}
	c.warning = errors.Join(templateErr, c.checkStreamTemplate(stream), mappingErr)
	return nil
}

// isPermanentError reports whether the cluster would answer the same request with the same error.
func isPermanentError(err error) bool {
	return hasStatus(err, http.StatusForbidden) || hasStatus(err, http.StatusBadRequest)
}

func hasOwnerMetadata(installed rawjson.Value) bool {
	return installed.Get("_meta", "owner").EqualsString("mcp-guardian")
}

func isOutdated(installed, own rawjson.Value) bool {
	return hasOwnerMetadata(installed) && parseInt(installed.Get("version")) < parseInt(own.Get("version"))
}

// installTemplate leaves a template of this version or a later one as it is, with whatever an
// administrator has added to it. isOwned is false if an administrator has written their own.
func (c *Client) installTemplate(ctx context.Context, streamExists bool) (isOwned bool, _ error) {
	body, err := c.sendRequest(ctx, "reading the index template", http.MethodGet, "/_index_template/"+c.stream, nil)
	switch {
	case streamExists && hasStatus(err, http.StatusForbidden):
		return true, nil // an administrator has installed it for a write-only API key
	case err != nil && !hasStatus(err, http.StatusNotFound):
		return false, err
	}
	own := c.parseTemplate()
	for found := range body.Get("index_templates").Elements() {
		installed := found.Get("index_template")
		if !isOutdated(installed, own) {
			return hasOwnerMetadata(installed), nil
		}
		// An upgrade changes the mapping and the priority, and keeps the rest, such as a lifecycle.
		installed.Get("template").Set("mappings", own.Get("template", "mappings").Raw())
		installed.Set("version", own.Get("version").Raw())
		if parseInt(installed.Get("priority")) < parseInt(own.Get("priority")) {
			installed.Set("priority", own.Get("priority").Raw())
		}
		installed.Get("created_date_millis").Remove()
		installed.Get("modified_date_millis").Remove()
		own = installed
	}
	_, err = c.sendRequest(ctx, "installing the index template", http.MethodPut, "/_index_template/"+c.stream, own.Bytes())
	return true, err
}

func parseInt(v rawjson.Value) int {
	n, _ := strconv.Atoi(string(v.Raw())) // anything else counts as 0
	return n
}
