package httptransport_test

import (
	"net/netip"
	"strings"
	"testing"

	"mcp-guardian/internal/httptransport"
)

// The addresses are only classified. Nothing connects to them.
func TestIsPublicAddressClassifiesEachRange(t *testing.T) {
	for expected, addresses := range map[bool]string{
		false: `0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.100.100.200 100.127.255.255 127.0.0.1 127.255.0.1
			168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1
			198.18.0.0 198.19.255.255 198.51.100.7 203.0.113.9 224.0.0.1 240.0.0.1 255.255.255.255
			:: ::1 ::7f00:1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:169.254.169.254 ::ffff:0:a00:1
			64:ff9b::a00:1 64:ff9b::7f00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:7f00:1:: 3fff::1 5f00::1
			fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1 2600::1%eth0`,
		true: `1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.17.255.255
			198.20.0.0 223.255.255.254 ::ffff:1.1.1.1 64:ff9b::101:101 2001:200::1 2600::1 2a00::1`,
	} {
		for address := range strings.FieldsSeq(addresses) {
			if got := httptransport.IsPublicAddress(netip.MustParseAddr(address)); got != expected {
				t.Errorf("IsPublicAddress(%s) = %v, expected %v", address, got, expected)
			}
		}
	}
	if httptransport.IsPublicAddress(netip.Addr{}) {
		t.Error("the zero address is classified as public")
	}
}
