package sql

import (
	"maps"
	"slices"
)

// IsDefaultSchemaName reports whether name, in lower case, is a schema that the facts of some dialect omit.
func IsDefaultSchemaName(name string) bool {
	return slices.Contains(slices.Collect(maps.Values(defaultSchemas)), name)
}
