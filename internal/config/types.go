package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/http/httpguts"
)

// A Path is a file or directory path. The decoder makes it absolute, relative to the directory of the YAML file.
type Path string

// A Secret is a string that is masked when it is printed, logged or encoded.
type Secret string

func (Secret) String() string { return "[secret]" }

// MarshalText hides the secret from encoders.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// A Size is a number of bytes, written as 4096, 64KiB or 1GB.
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n == 0 || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size; write it like 64KiB or 16MiB", text)
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

// A URL is an absolute http or https address, or empty.
type URL string

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *URL) UnmarshalText(text []byte) error {
	parsed, err := url.Parse(string(text))
	if len(text) > 0 && (err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https") {
		return errors.New("this is not a URL; write one that starts with http:// or https://")
	}
	*u = URL(text)
	return nil
}

// Parsed returns u as a *url.URL, which is empty if u does not parse.
func (u URL) Parsed() *url.URL {
	parsed, err := url.Parse(string(u))
	if err != nil {
		return &url.URL{}
	}
	return parsed
}

// Redacted returns u without its user and query, which may hold secrets.
func (u URL) Redacted() string {
	parsed := u.Parsed()
	parsed.User, parsed.RawQuery = nil, ""
	return parsed.String()
}

// A Network is an IP address or a range in CIDR notation.
type Network struct{ netip.Prefix }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Network) UnmarshalText(text []byte) error {
	if addr, err := netip.ParseAddr(string(text)); err == nil {
		n.Prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else if n.Prefix, err = netip.ParsePrefix(string(text)); err != nil {
		return fmt.Errorf("%q is not an IP address or a range such as 192.0.2.0/24", text)
	}
	return nil
}

func checkHeaders(at Pos, headers map[string]Secret) error {
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(string(value)) {
			return at.At("headers").Errorf("the header %q has a character that HTTP does not allow", name)
		}
	}
	return nil
}

func compileRegex(at Pos, pattern string) (*regexp.Regexp, error) {
	re, err := regexp.Compile(pattern)
	switch {
	case err != nil:
		return nil, at.Errorf("%v; the syntax is RE2, which has no look-around and no back-references", err)
	case strings.Contains(pattern, "\b"):
		return nil, at.Errorf(`in double quotes YAML reads \b as a backspace; put the regex in single quotes`)
	}
	return re, nil
}
