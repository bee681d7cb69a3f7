package faults

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// proxy is the network between one gateway and one database host.
type proxy struct {
	addr   string
	target atomic.Int64 // a port on 127.0.0.1
	trap   atomic.Pointer[trap]
	breaks *breakLog

	mu    sync.Mutex
	links map[*link]struct{}
	dark  bool // new links start out silent
}

// link is one connection through a proxy.
type link struct {
	proxy             *proxy
	gateway, database net.Conn
	muted             atomic.Bool // the database's responses are dropped
	silent            atomic.Bool // everything is dropped, a hang-up included
	done              atomic.Bool // the gateway is ending it by choice, as when a client has hung up, so that is no break

	answered  chan struct{} // closed once a whole response has been dropped, or none can come
	abandoned chan struct{} // closed once the gateway's end is
}

// trap springs once, just before a statement that holds some text goes to the
// database, or just before the COMMIT that follows it.
type trap struct {
	statement string
	atCommit  bool
	spring    func(*link)
	sprung    chan *link
}

// breakLog records when connections to the database broke, and when gateways shut down.
type breakLog struct {
	mu    sync.Mutex
	spans []span
}

// add records a break that has lasted until now.
func (b *breakLog) add(began time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spans = append(b.spans, span{began, time.Now()})
}

func (b *breakLog) all() []span {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.spans)
}

func newProxy(t *testing.T, port int, breaks *breakLog) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{addr: listener.Addr().String(), breaks: breaks, links: map[*link]struct{}{}}
	p.target.Store(int64(port))
	t.Cleanup(func() {
		_ = listener.Close()
		p.each((*link).cut)
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(conn)
		}
	}()
	return p
}

func (p *proxy) serve(gateway net.Conn) {
	database, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", p.target.Load()))
	p.mu.Lock()
	dark := p.dark
	if err != nil {
		p.mu.Unlock()
		if dark {
			_, _ = io.Copy(io.Discard, gateway)
		}
		_ = gateway.Close()
		return
	}
	l := &link{proxy: p, gateway: gateway, database: database, answered: make(chan struct{}), abandoned: make(chan struct{})}
	l.silent.Store(dark)
	p.links[l] = struct{}{}
	p.mu.Unlock()

	go func() {
		l.passAnswers()
		l.hangUp()
	}()
	l.passRequests()
	close(l.abandoned)
	l.hangUp()
}

// each calls f for the links that there are now, and returns them.
func (p *proxy) each(f func(*link)) (links []*link) {
	p.mu.Lock()
	for l := range p.links {
		links = append(links, l)
	}
	p.mu.Unlock()
	for _, l := range links {
		f(l)
	}
	return links
}

func (p *proxy) setDark(dark bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dark = dark
}

// darken silences the links that there are, and those to come.
func (p *proxy) darken() {
	p.setDark(true)
	p.each((*link).silence)
}

func (l *link) mute() {
	l.proxy.breaks.add(time.Now())
	l.muted.Store(true)
}

func (l *link) silence() {
	l.proxy.breaks.add(time.Now())
	l.silent.Store(true)
}

func (l *link) cut() {
	_, _ = l.gateway.Close(), l.database.Close()
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	delete(l.proxy.links, l)
}

func (l *link) hangUp() {
	if !l.done.Load() {
		l.proxy.breaks.add(time.Now())
	}
	if !l.silent.Load() {
		l.cut()
	}
}

func (l *link) passAnswers() {
	const readyForQuery = "Z\x00\x00\x00\x05" // and a byte of status
	answered := sync.OnceFunc(func() { close(l.answered) })
	defer answered()
	buffer := make([]byte, 64<<10)
	for {
		n, err := l.database.Read(buffer)
		switch {
		case err != nil:
			return
		case !l.muted.Load() && !l.silent.Load():
			_, _ = l.gateway.Write(buffer[:n]) // passRequests meets the same failure
		case bytes.HasSuffix(buffer[:n-1], []byte(readyForQuery)):
			answered()
		}
	}
}

func (l *link) passRequests() {
	in, out := bufio.NewReaderSize(l.gateway, 64<<10), bufio.NewWriterSize(l.database, 64<<10)
	prepared := map[string]string{}
	var armed *trap // its statement is in the current transaction
	var request bytes.Buffer
	for typeBytes := 0; ; typeBytes = 1 { // the first request has no type
		head, err := in.Peek(typeBytes + 4)
		if err != nil {
			return
		}
		request.Reset()
		if _, err := io.CopyN(&request, in, int64(typeBytes)+int64(binary.BigEndian.Uint32(head[typeBytes:]))); err != nil {
			return
		}
		const terminate, cancelRequest = "X", "\x04\xd2\x16\x2e"
		healthy := !l.muted.Load() && !l.silent.Load()
		l.done.Store(healthy && bytes.HasPrefix(request.Bytes(), []byte(terminate)) || typeBytes == 0 && bytes.HasPrefix(request.Bytes()[4:], []byte(cancelRequest)))
		sql := statementOf(request.Bytes(), prepared)
		trap := l.proxy.trap.Load()
		if trap != nil && !l.silent.Load() && strings.Contains(sql, trap.statement) {
			armed = trap
		}
		if armed != nil && (!armed.atCommit || sql == "COMMIT") {
			if l.proxy.trap.CompareAndSwap(armed, nil) {
				_ = out.Flush()
				armed.spring(l)
				armed.sprung <- l
			}
			armed = nil
		}
		if !l.silent.Load() {
			_, _ = out.Write(request.Bytes()) // passAnswers meets the same failure
		}
		if in.Buffered() == 0 {
			_ = out.Flush()
		}
	}
}

// statementOf returns the SQL that a request of PostgreSQL's protocol runs, if any.
func statementOf(request []byte, prepared map[string]string) string {
	fields := bytes.SplitN(request[5:], []byte{0}, 3)
	switch request[0] {
	case 'Q':
		return string(fields[0])
	case 'P':
		prepared[string(fields[0])] = string(fields[1])
	case 'B':
		return prepared[string(fields[1])]
	}
	return ""
}
