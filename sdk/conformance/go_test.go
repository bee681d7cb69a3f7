package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

const patience = time.Minute

var modes = map[string]postern.Mode{
	"auto": postern.AutoAck, "client": postern.ClientAck, "dups_ok": postern.DupsOK, "transacted": postern.Transacted,
}

// goDriver is the twin of ../typescript/test/driver.ts.
type goDriver struct {
	t         *testing.T
	config    postern.Config
	clients   map[string]*goClient
	consumers map[string]*postern.Consumer
	sessions  map[string]*postern.Session
	listeners sync.WaitGroup
	gate      chan struct{}

	mu                  sync.Mutex
	heard               []string
	receipts            sync.Map // by body
	running, mostAtOnce int
	log                 []byte
	key                 string
	keyCalls            int
}

// goClient is one of a scenario's connections.
type goClient struct {
	*postern.Connection
	listening context.Context
	stop      context.CancelFunc
}

func startGo(t *testing.T, urls []string) driver {
	d := &goDriver{
		t: t, clients: map[string]*goClient{}, sessions: map[string]*postern.Session{},
		consumers: map[string]*postern.Consumer{}, gate: make(chan struct{}),
	}
	d.config = postern.Config{URLs: urls, RetryFor: 2 * time.Second, Timeout: 5 * time.Second, Log: slog.New(slog.NewTextHandler(d, nil))}
	t.Cleanup(func() {
		d.listeners.Wait()
		for _, session := range d.sessions {
			_ = session.Close(context.Background())
		}
		for _, client := range d.clients {
			_ = client.Close(context.Background())
		}
	})
	return func(s step) outcome {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		got, err := d.run(ctx, s)
		return outcome{got, errorName(err)}
	}
}

// Write takes the SDK's log.
func (d *goDriver) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log = append(d.log, line...)
	return len(line), nil
}

func (d *goDriver) reported(text string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return []string{strconv.FormatBool(bytes.Contains(d.log, []byte(text)))}
}

func (d *goDriver) useKey(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.key = key
	d.config.KeyFunc = func(context.Context) (string, error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.keyCalls++
		return d.key, nil
	}
}

func (d *goDriver) client(name string) *goClient {
	if d.clients[name] == nil {
		conn, err := postern.Connect(d.config)
		if err != nil {
			d.t.Fatal(err)
		}
		c := &goClient{Connection: conn}
		c.listening, c.stop = context.WithCancel(d.t.Context())
		d.clients[name] = c
	}
	return d.clients[name]
}

func errorName(err error) string {
	switch code := string(postern.CodeOf(err)); {
	case err == nil:
		return ""
	case errors.Is(err, postern.ErrIllegalState):
		return "illegal_state"
	case errors.Is(err, postern.ErrRolledBack):
		return "rolled_back " + code
	case code != "":
		return code
	}
	return err.Error()
}

func labels(messages ...*postern.Received) (all []string) {
	for _, m := range messages {
		if m != nil && m.Redelivered {
			all = append(all, fmt.Sprint(m.Text(), "#", m.DeliveryCount))
		} else if m != nil && m.BodyType == api.BodyTypeObject {
			all = append(all, string(m.BodyType))
		} else if m != nil {
			all = append(all, m.Text())
		}
	}
	return all
}

func (d *goDriver) run(ctx context.Context, s step) (got []string, err error) {
	if s.Do == "key" {
		d.useKey(s.Bodies[0])
		return nil, nil
	}
	conn, session := d.client(s.Connection), d.sessions[s.Session]
	var messages []postern.Message
	for _, body := range s.Bodies {
		m := postern.Message{Body: body, Properties: map[string]any{"name": body}, GroupID: s.Group}
		if s.Dedup {
			m.DedupID = body
		}
		messages = append(messages, m)
	}
	var wait time.Duration
	if s.WaitMillis != nil {
		wait = time.Duration(*s.WaitMillis) * time.Millisecond
	}
	switch s.Do {
	case "connect":
		err = conn.Open(ctx, postern.OpenOptions{Timeout: time.Duration(s.TimeoutMillis) * time.Millisecond, ClientID: s.ClientID})
	case "disconnect":
		err = conn.Close(ctx)
	case "id":
		got = []string{conn.ID()}
	case "receipt":
		receipt, _ := d.receipts.Load(s.Bodies[0])
		got = []string{fmt.Sprint(receipt)}
	case "reported_loss":
		got = d.reported("connection_lost")
	case "reported":
		got = d.reported(s.Bodies[0])
	case "key_calls":
		d.mu.Lock()
		defer d.mu.Unlock()
		got = []string{strconv.Itoa(d.keyCalls)}
	case "put":
		var settings any
		if s.Settings != nil {
			settings = s.Settings
		}
		_, err = conn.Put(ctx, s.Path, settings)
	case "get":
		var described *postern.Description
		if described, err = conn.Get(ctx, s.Path); err == nil {
			if got = []string{described.Path}; described.LeaseMs != 0 {
				got = append(got, fmt.Sprint(described.LeaseMs))
			}
		}
	case "delete":
		err = conn.Delete(ctx, s.Path)
	case "apply_nothing":
		err = conn.Call(ctx, http.MethodPut, "settings", nil, struct{}{}, nil)
	case "send_each":
		got = sendEach(ctx, conn, s.Path, messages)
	case "relay_typed":
		err = relayTyped(ctx, conn, s.Path)
	case "temporary_queue":
		got = make([]string, 1)
		got[0], err = conn.TemporaryQueue(ctx)
	case "temporary_topic":
		got = make([]string, 1)
		got[0], err = conn.TemporaryTopic(ctx)
	case "close_consumer":
		d.consumers[s.Consumer].Close(ctx)
	case "open":
		d.sessions[s.Session] = conn.Session(modes[s.Mode])
	case "send":
		if session != nil {
			_, err = session.Send(ctx, s.Path, messages...)
		} else {
			_, err = conn.Send(ctx, s.Path, messages...)
		}
	case "receive":
		var m *postern.Received
		if s.Consumer == "" || d.consumers[s.Consumer] == nil {
			d.consumers[s.Consumer] = session.Consumer(s.Path, postern.ConsumerOptions{Selector: s.Selector})
		}
		switch consumer := d.consumers[s.Consumer]; {
		case s.WaitMillis == nil:
			m, err = consumer.Receive(ctx)
		case wait == 0:
			m, err = consumer.ReceiveNoWait(ctx)
		default:
			m, err = consumer.ReceiveTimeout(ctx, wait)
		}
		got = labels(m)
	case "acknowledge":
		err = session.Acknowledge(ctx)
	case "recover":
		err = session.Recover(ctx)
	case "commit":
		_, err = session.Commit(ctx)
	case "rollback":
		err = session.Rollback(ctx)
	case "close":
		err = session.Close(ctx)
	case "listen":
		d.listen(conn.listening, conn, session, s)
	case "subscribe":
		err = d.subscribe(conn.listening, conn, s)
	case "heard":
		d.mu.Lock()
		defer d.mu.Unlock()
		got = slices.Clone(d.heard)
	case "most_at_once":
		d.mu.Lock()
		defer d.mu.Unlock()
		got = []string{strconv.Itoa(d.mostAtOnce)}
	case "open_gate":
		close(d.gate)
	case "stop":
		conn.stop()
		conn.listening, conn.stop = context.WithCancel(d.t.Context())
	case "join":
		d.listeners.Wait()
	case "request":
		var replies []*postern.Received
		replies, err = conn.Request(ctx, s.Path, postern.RequestOptions{Replies: s.Replies, Wait: wait}, messages...)
		got = labels(replies...)
		slices.Sort(got)
	case "browse":
		var m *postern.Received
		for m, err = range conn.Browse(ctx, s.Path, postern.BrowseOptions{Selector: s.Selector}) {
			got = append(got, labels(m)...)
		}
	case "round_trip":
		return roundTrip(ctx, conn, s.Path)
	default:
		err = fmt.Errorf("unknown step %s", s.Do)
	}
	return got, err
}

func (d *goDriver) hear(running int, labels ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.heard, d.running = append(d.heard, labels...), d.running+running
	d.mostAtOnce = max(d.mostAtOnce, d.running)
}

func (d *goDriver) listen(ctx context.Context, conn *goClient, session *postern.Session, s step) {
	handler := func(ctx context.Context, m *postern.Received) error {
		label := labels(m)[0]
		if s.Connection != "" {
			label = s.Connection + ": " + label
		}
		d.receipts.Store(m.Text(), m.Receipt)
		d.hear(1, label)
		defer d.hear(-1)
		time.Sleep(time.Duration(s.WorkMillis) * time.Millisecond)
		switch body := m.Text(); {
		case strings.HasPrefix(body, "hold"):
			select {
			case <-d.gate:
			case <-d.t.Context().Done():
			}
		case body == "until lost":
			<-ctx.Done()
			d.hear(0, "lost")
		case body == "fail" && !m.Redelivered:
			return errors.New("it failed")
		case body == "dead":
			return fmt.Errorf("wrapped: %w", postern.DeadLetter(errors.New("it can never work")))
		case body == "retry" && !m.Redelivered:
			return postern.RetryAfter(time.Second, nil)
		case body == "panic" && !m.Redelivered:
			panic("it panicked")
		}
		if m.ReplyTo == "" {
			return nil
		}
		return conn.Reply(ctx, m, postern.Message{Body: "re " + m.Text()})
	}
	d.listeners.Go(func() {
		var err error
		if session != nil {
			err = session.Consumer(s.Path, postern.ConsumerOptions{}).Listen(ctx, handler)
		} else {
			err = conn.Listen(ctx, s.Path, postern.ListenOptions{Concurrency: s.Concurrency}, handler)
		}
		if err != nil {
			d.hear(0, errorName(err))
		}
	})
}

func (d *goDriver) subscribe(ctx context.Context, conn *goClient, s step) error {
	started := make(chan error, 2)
	d.listeners.Go(func() {
		for m, err := range conn.Subscribe(ctx, s.Path, postern.SubscribeOptions{Selector: s.Selector, Ready: func() { started <- nil }}) {
			if errors.Is(err, postern.ErrGap) {
				d.hear(0, "gap")
			} else if err != nil {
				started <- err
			}
			d.hear(0, labels(m)...)
		}
	})
	return <-started
}

func sendEach(ctx context.Context, conn *goClient, path string, messages []postern.Message) []string {
	got := make([]string, len(messages))
	var sending sync.WaitGroup
	for i, m := range messages {
		sending.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			switch m.Body {
			case "bad":
				m.Priority = new(99)
			case "impatient":
				time.AfterFunc(50*time.Millisecond, cancel)
			}
			switch sent, err := conn.Send(ctx, path, m); {
			case errors.Is(err, context.Canceled):
				got[i] = "cancelled"
			case err != nil:
				got[i] = errorName(err)
			default:
				got[i] = sent[0].ID
			}
		})
	}
	sending.Wait()
	return got
}

func relayTyped(ctx context.Context, conn *goClient, path string) error {
	m, err := conn.Session(postern.AutoAck).Consumer(path, postern.ConsumerOptions{Typed: true}).Receive(ctx)
	if err != nil {
		return err
	}
	properties := map[string]any{}
	for name := range m.Properties {
		properties[name] = m.Property(name)
	}
	_, err = conn.Send(ctx, path, postern.Message{Body: "relayed", Properties: properties})
	return err
}

// roundTrip sends a value of each kind, and names those that come back unchanged.
func roundTrip(ctx context.Context, conn *goClient, path string) (unchanged []string, err error) {
	properties := map[string]any{"long": int64(math.MaxInt64), "small": int64(-7), "double": 2.0, "text": "é\n", "flag": true}
	expiresAt, origin := time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC), &api.Origin{ID: new("ID:elsewhere")}
	large := bytes.Repeat([]byte{0, 0xff}, 4<<20)
	consumer := conn.Session(postern.AutoAck).Consumer(path, postern.ConsumerOptions{})
	for _, c := range []struct {
		body any
		text string
	}{{nil, ""}, {"a\x00é<", "a\x00é<"}, {large, string(large)}, {map[string]int64{"id": 1<<53 + 1}, `{"id":9007199254740993}`}} {
		sent, err := conn.Send(ctx, path, postern.Message{Body: c.body, Properties: properties, Priority: new(0), ExpiresAt: expiresAt, Origin: origin})
		if err != nil {
			return nil, err
		}
		stored, err := conn.API().GetMessageWithResponse(ctx, sent[0].ID, nil)
		if err != nil {
			return nil, err
		}
		m, err := consumer.Receive(ctx)
		if err != nil {
			return nil, err
		}
		same := m.Text() == c.text && m.Priority == 0 && stored.JSON200 != nil && bytes.Equal(stored.JSON200.Body, m.Body)
		same = same && reflect.DeepEqual(m.Origin, origin) && m.ExpiresAt != nil && m.ExpiresAt.Equal(expiresAt)
		for name, value := range properties {
			same = same && m.Property(name) == value
		}
		if same {
			unchanged = append(unchanged, string(m.BodyType))
		}
	}
	return unchanged, nil
}
