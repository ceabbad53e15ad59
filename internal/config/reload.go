package config

import (
	"reflect"
	"slices"
)

// WatchedPaths returns the files and directories whose modification triggers a reload.
func (c *Config) WatchedPaths() []string {
	files := slices.Clone(c.files)
	for _, path := range slices.Concat(c.Policy.Paths, c.DLP.Import) {
		files = append(files, string(path))
	}
	if b := c.Policy.Bundle; b != nil {
		files = append(files, string(b.Path), string(b.PublicKey))
	}
	for _, s := range c.Servers {
		if s.TLS != nil {
			files = append(files, string(s.TLS.CA), string(s.TLS.Cert), string(s.TLS.Key))
		}
	}
	return slices.DeleteFunc(files, func(path string) bool { return path == "" })
}

// ListRestartKeys returns the keys that differ in next and that a reload does not apply.
func (c *Config) ListRestartKeys(next *Config) []string {
	candidate := *next
	// These are the keys of audit that a reload applies.
	candidate.Audit.Capture, candidate.Audit.CaptureRecipients = c.Audit.Capture, c.Audit.CaptureRecipients
	return listChangedKeys(c, &candidate, "listen", "tls", "public-url", "allowed-origins", "trusted-proxies",
		"admin", "data-dir", "keys", "auth", "audit", "limits", "state")
}

// HasSameConnection reports whether s and other have equal connection and process settings.
func (s *Server) HasSameConnection(other *Server) bool {
	return listChangedKeys(s, other, "url", "transport", "headers", "tls", "health-check-url", "health-check-interval",
		"connection-idle-timeout", "credential",
		"command", "dir", "env", "user", "forward-roots", "idle-timeout", "isolation") == nil
}

func listChangedKeys[T any](a, b *T, keys ...string) (changedKeys []string) {
	x, y := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	for _, field := range reflect.VisibleFields(x.Type()) {
		if key := field.Tag.Get("yaml"); slices.Contains(keys, key) && !isEqualSetting(x.FieldByIndex(field.Index), y.FieldByIndex(field.Index)) {
			changedKeys = append(changedKeys, key)
		}
	}
	return changedKeys
}

// isEqualSetting compares two settings deeply, ignoring their Pos.
func isEqualSetting(x, y reflect.Value) bool {
	switch {
	case x.Kind() == reflect.Pointer && !x.IsNil() && !y.IsNil():
		return isEqualSetting(x.Elem(), y.Elem())
	case x.Kind() == reflect.Slice && x.Len() == y.Len():
		for i := range x.Len() {
			if !isEqualSetting(x.Index(i), y.Index(i)) {
				return false
			}
		}
	case x.Kind() == reflect.Struct && !reflect.PointerTo(x.Type()).Implements(textType):
		for i := range x.NumField() {
			field := x.Type().Field(i)
			if field.IsExported() && field.Type != reflect.TypeFor[Pos]() && !isEqualSetting(x.Field(i), y.Field(i)) {
				return false
			}
		}
	default:
		return reflect.DeepEqual(x.Interface(), y.Interface())
	}
	return true
}
