package hosttest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestAddress is where the hosts reach the test.
const TestAddress = "10.74.70.1"

// firewall drops packets as they arrive, so that their sender learns nothing.
const firewall = `
add table ip test
add set ip test unheard { type ipv4_addr; }
add chain ip test input { type filter hook input priority 0; }
add rule ip test input ip saddr @unheard drop`

// NewNetwork makes hosts, each in a network namespace, and joins them to a bridge in the
// test's own. They and the test know them by name. A test can have one network.
func NewNetwork(t *testing.T, names ...string) map[string]*Host {
	t.Helper()
	run(t, "ip", "link", "add", "bridge0", "up", "type", "bridge")
	run(t, "ip", "address", "add", TestAddress+"/24", "dev", "bridge0")
	hosts, directory := map[string]*Host{}, "127.0.0.1 localhost\n"
	for i, name := range names {
		h := &Host{Name: name, Address: fmt.Sprint("10.74.70.", 10+i), t: t, dir: filepath.Join("/run/hosts", name)}
		run(t, "ip", "netns", "add", name)
		run(t, "ip", "link", "add", name, "master", "bridge0", "up", "type", "veth", "peer", "name", "eth0", "netns", name)
		h.run("ip", "address", "add", h.Address+"/24", "dev", "eth0")
		h.run("ip", "link", "set", "eth0", "up")
		h.run("ip", "link", "set", "lo", "up")
		h.run("nft", firewall)
		run(t, "mkdir", "-p", filepath.Join(h.dir, "lib"))
		t.Cleanup(h.end)
		hosts[name], directory = h, directory+h.Address+" "+name+"\n"
	}
	if err := os.WriteFile("/run/hosts/names", []byte(directory), 0o644); err != nil {
		t.Fatal(err)
	}
	run(t, "mount", "--bind", "/run/hosts/names", "/etc/hosts")
	return hosts
}

// Cut drops every packet between two sets of hosts, until heal is called.
func Cut(these, those []*Host) (heal func()) {
	change := func(verb string) {
		for _, h := range these {
			h.changeUnheard(verb, those)
		}
		for _, h := range those {
			h.changeUnheard(verb, these)
		}
	}
	change("add")
	return func() { change("delete") }
}

func (h *Host) changeUnheard(verb string, others []*Host) {
	var addresses []string
	for _, other := range others {
		addresses = append(addresses, other.Address)
	}
	h.run("nft", verb+" element ip test unheard { "+strings.Join(addresses, ", ")+" }")
}
