package dlp

import (
	"strings"

	"mcp-guardian/internal/protocol/mcp"
)

// A fieldSchema describes the protocol's use of a field in a message. A nil fieldSchema means data, which is
// scanned including its keys and numbers. The items of an array have the array's fieldSchema.
type fieldSchema struct {
	role    fieldRole
	members map[string]*fieldSchema // the keys that the protocol defines here
	others  *fieldSchema            // if set, the other keys are names and this is their values' schema
}

type fieldRole uint8

const (
	roleData       fieldRole = iota
	roleVerbatim             // kept byte for byte
	roleNumber               // kept if it is a number, because clients validate the type
	roleLink                 // a URI, a completion or a value in a schema, which the client may send back
	roleBlob                 // base64
	roleBrowserURL           // kept in a URL elicitation, because the browser opens it directly
	rolePayload              // the data of a content block, which is kept if that is an image or audio
)

var (
	verbatimField = &fieldSchema{role: roleVerbatim}
	numberField   = &fieldSchema{role: roleNumber}
	linkField     = &fieldSchema{role: roleLink}
)

// memberSchemas maps space-separated lists of keys to their fieldSchema.
type memberSchemas map[string]*fieldSchema

func (s *fieldSchema) defineMembers(m memberSchemas) *fieldSchema {
	s.members = map[string]*fieldSchema{}
	for keys, value := range m {
		for key := range strings.FieldsSeq(keys) {
			s.members[key] = value
		}
	}
	return s
}

func newObjectSchema(m memberSchemas) *fieldSchema { return new(fieldSchema).defineMembers(m) }

// messageSchema describes every message. It depends on field paths and not on the method, because the request of a
// response may be unknown.
var messageSchema = func() *fieldSchema {
	implementation := newObjectSchema(memberSchemas{"version": verbatimField, "name title description": nil})
	meta := newObjectSchema(memberSchemas{
		"progressToken traceparent " + mcp.MetaVersion + " " + mcp.MetaCapabilities + " " + mcp.MetaSubscription + " " + mcp.MetaRelatedTask: verbatimField,
		"io.modelcontextprotocol/serverInfo " + mcp.MetaClientInfo:                                                                           implementation,
	})

	// In a schema only the prose and the sample values are data.
	schema := &fieldSchema{role: roleNumber}
	schema.defineMembers(memberSchemas{
		"$schema $id $ref $anchor $dynamicRef $dynamicAnchor type format pattern required dependentRequired " +
			"contentEncoding contentMediaType x-mcp-header": verbatimField,
		"properties patternProperties dependentSchemas dependencies $defs definitions": &fieldSchema{others: schema},
		"items prefixItems additionalItems additionalProperties unevaluatedItems unevaluatedProperties contains propertyNames " +
			"allOf anyOf oneOf not if then else": schema,
		"minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems maxItems": numberField,
		"default enum const":         linkField,
		"title description examples": nil,
	})

	resource := newObjectSchema(memberSchemas{
		"uri uriTemplate": linkField, "blob": {role: roleBlob}, "mimeType digest": verbatimField, "size": numberField, "_meta": meta, "name title description text annotations": nil,
	})
	content := &fieldSchema{}
	content.defineMembers(memberSchemas{
		"type mimeType id toolUseId": verbatimField, "data": {role: rolePayload}, "uri": linkField, "size": numberField, "resource": resource, "content": content, "_meta": meta,
		"name title description text annotations input structuredContent isError": nil,
	})
	argument := newObjectSchema(memberSchemas{"name": verbatimField, "title description required": nil})
	listed := newObjectSchema(memberSchemas{
		"name": verbatimField, "inputSchema outputSchema": schema, "arguments": argument, "_meta": meta, "title description annotations": nil,
	})

	skill := newObjectSchema(memberSchemas{"uri": linkField, "digest": verbatimField, "resources": resource, "frontmatter": nil})
	event := newObjectSchema(memberSchemas{
		"id eventId cursor timestamp": verbatimField, "inputSchema payloadSchema": schema, "_meta": meta, "name description data": nil,
	})
	completion := newObjectSchema(memberSchemas{"values": linkField, "total": numberField})

	root, body := &fieldSchema{}, &fieldSchema{}
	body.defineMembers(memberSchemas{
		"resultType cacheScope cursor nextCursor requestState progressToken requestId elicitationId taskId protocolVersion supportedVersions " +
			"eventId subscriptionId capabilities status level mode role createdAt lastUpdatedAt": verbatimField,
		"progress total ttl ttlMs pollInterval pollIntervalMs maxTokens temperature": numberField,
		"uri resourceSubscriptions": linkField,
		"content":                   content,
		"contents resources resourceTemplates roots ref": resource,
		"skill skills":          skill,
		"events":                event,
		"completion":            completion,
		"url":                   {role: roleBrowserURL},
		"tools prompts":         listed,
		"requestedSchema":       schema,
		"serverInfo clientInfo": implementation,
		"messages task tasks result notifications": body,
		"inputRequests": {others: root},
		"_meta":         meta,
		"name description instructions message data arguments structuredContent isError": nil,
	})
	details := newObjectSchema(memberSchemas{"elicitations": body, "uri": linkField, "supported requested": verbatimField})
	body.members["error"] = newObjectSchema(memberSchemas{"code": verbatimField, "message": nil, "data": details})
	return root.defineMembers(memberSchemas{"jsonrpc id method": verbatimField, "params result": body, "error": body.members["error"]})
}()
