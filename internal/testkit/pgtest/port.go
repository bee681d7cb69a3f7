package pgtest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
)

// FreePort returns an unused port on 127.0.0.1. It is below the range that the
// system gives to outgoing connections and to listeners on port 0, so it stays
// free while its server restarts.
func FreePort(t testing.TB) int {
	t.Helper()
	port, err := freePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

// reservations hold the UDP twin of each port handed out, which keeps this and
// other test binaries from choosing a port whose server is not listening yet.
var reservations sync.Map

func freePort() (port int, err error) {
	for range 100 {
		port = 10000 + rand.IntN(20000)
		address := "127.0.0.1:" + strconv.Itoa(port)
		var reservation net.PacketConn
		if reservation, err = net.ListenPacket("udp", address); err != nil {
			continue
		}
		reservations.Store(port, reservation)
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}
