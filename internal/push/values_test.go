package push

import (
	"net/netip"
	"strings"
	"testing"
	"time"
)

// The addresses are only values here: nothing is dialled.
func TestOnlyPublicAndAllowedAddressesPass(t *testing.T) {
	t.Parallel()
	allow := []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fe80::7/128")}
	for want, addresses := range map[bool]string{
		true: `1.2.3.4 172.32.0.1 100.128.0.1 2600::1 ::ffff:1.2.3.4 64:ff9b::102:304
			10.1.2.3 ::ffff:10.1.2.3 fe80::7%eth0`,
		false: `127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.2.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
			168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
			:: ::1 ::1%lo fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1 ::7f00:1
			64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1::1 2002:7f00:1::1%eth0 2001::1`,
	} {
		for text := range strings.FieldsSeq(addresses) {
			if err := checkAddress(netip.MustParseAddr(text), allow); (err == nil) != want {
				t.Errorf("%s: %v", text, err)
			}
		}
	}
}

func TestRetryAfterInBothForms(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC)
	const none, day = 0, 86_400_000
	for header, want := range map[string]int64{
		"0": 0, "120": 120_000, "999999": day, "99999999999999999999999": day,
		"Thu, 31 Jan 2030 09:00:05 GMT": 5000, "Thu, 31 Jan 2030 08:00:00 GMT": 0, "Fri, 31 Dec 9999 00:00:00 GMT": day,
		"": none, "-1": none, "soon": none,
	} {
		if got := retryDelay(header, now).Milliseconds(); got != want {
			t.Errorf("%q gives %d, want %d", header, got, want)
		}
	}
}
