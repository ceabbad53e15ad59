package httptransport

import (
	"net/netip"
	"slices"
	"sync"
)

// listReservedPrefixes returns the ranges of the IANA special-purpose registries that netip.Addr has no predicate
// for, and public addresses that a cloud platform serves locally.
var listReservedPrefixes = sync.OnceValue(func() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range []string{
		"0.0.0.0/8",        // this network
		"100.64.0.0/10",    // carrier-grade NAT
		"168.63.129.16/32", // Azure's host agent
		"192.0.0.0/24",     // protocol assignments
		"192.0.2.0/24",     // documentation
		"192.88.99.0/24",   // 6to4 relays
		"198.18.0.0/15",    // benchmarking
		"198.51.100.0/24",  // documentation
		"203.0.113.0/24",   // documentation
		"240.0.0.0/4",      // reserved
		"2001::/23",        // protocol assignments, including Teredo
		"2001:db8::/32",    // documentation
		"2002::/16",        // 6to4
		"3fff::/20",        // documentation
	} {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
})

var (
	globalUnicastIPv6 = netip.MustParsePrefix("2000::/3")
	nat64Prefix       = netip.MustParsePrefix("64:ff9b::/96")
)

// IsPublicAddress reports whether address is routable on the internet. An IPv4-mapped or NAT64 address is
// classified by the IPv4 address that it embeds.
func IsPublicAddress(address netip.Addr) bool {
	if address.Zone() != "" {
		return false
	}
	if address = address.Unmap(); nat64Prefix.Contains(address) {
		bytes := address.As16()
		address = netip.AddrFrom4([4]byte(bytes[12:]))
	}
	if !address.IsGlobalUnicast() || address.IsPrivate() || address.Is6() && !globalUnicastIPv6.Contains(address) {
		return false
	}
	return !slices.ContainsFunc(listReservedPrefixes(), func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}
