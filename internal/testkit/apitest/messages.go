package apitest

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/postern/postern/internal/core"
)

// Message is a message as a client gets it.
type Message struct {
	ID             string           `json:"id"`
	Destination    string           `json:"destination"`
	Source         string           `json:"source"`
	Timestamp      time.Time        `json:"timestamp"`
	ExpiresAt      time.Time        `json:"expires_at"`
	DeliverAt      time.Time        `json:"deliver_at"`
	DueAt          time.Time        `json:"due_at"`
	Priority       int              `json:"priority"`
	DeliveryMode   string           `json:"delivery_mode"`
	Type           string           `json:"type"`
	CorrelationID  string           `json:"correlation_id"`
	ReplyTo        string           `json:"reply_to"`
	GroupID        string           `json:"group_id"`
	DedupID        string           `json:"dedup_id"`
	Sender         string           `json:"sender"`
	Traceparent    string           `json:"traceparent"`
	DeadLetter     *core.DeadLetter `json:"dead_letter"`
	DeliveryCount  int              `json:"delivery_count"`
	Redelivered    bool             `json:"redelivered"`
	Receipt        string           `json:"receipt"`
	LeaseExpiresAt time.Time        `json:"lease_expires_at"`
	LastError      string           `json:"last_error"`
	Properties     json.RawMessage  `json:"properties"`
	ContentType    string           `json:"content_type"`
	BodyType       string           `json:"body_type"`
	Body           json.RawMessage  `json:"body"`
	Deliveries     []Delivery       `json:"deliveries"` // in a trail
}

// Delivery is the part of a core.Delivery that a test can foresee.
type Delivery struct {
	Source        core.Path  `json:"source"`
	State         core.State `json:"state"`
	DeliveryCount int        `json:"delivery_count"`
	LastError     string     `json:"last_error"`
}

// Text returns a string body unquoted, and any other body as JSON.
func (m Message) Text() (text string) {
	if json.Unmarshal(m.Body, &text) != nil {
		return string(m.Body)
	}
	return text
}

// Texts returns the Text of each message.
func Texts(messages []Message) []string { return each(messages, Message.Text) }

// Receipts returns the receipt of each message.
func Receipts(messages []Message) []string {
	return each(messages, func(m Message) string { return m.Receipt })
}

func each(messages []Message, field func(Message) string) []string {
	values := make([]string, len(messages))
	for i, m := range messages {
		values[i] = field(m)
	}
	return values
}

// Sent is the response to one message of a send.
type Sent struct {
	ID        string    `json:"id"`
	Timestamp time.Time `json:"timestamp"`
	Duplicate bool      `json:"duplicate"`
	Dropped   bool      `json:"dropped"`
}

// Problem is a problem document.
type Problem struct {
	Type     string    `json:"type"`
	Status   int       `json:"status"`
	Code     core.Code `json:"code"`
	Detail   string    `json:"detail"`
	Position int       `json:"position"`
}

// Failure is a receipt that settled nothing.
type Failure struct {
	Receipt string    `json:"receipt"`
	Code    core.Code `json:"code"`
}

// Settled is the response to an ack, a nack or an extend.
type Settled struct {
	Settled int       `json:"settled"`
	Failed  []Failure `json:"failed"`
}

// Batch is the response to a receive.
type Batch struct {
	Messages  []Message `json:"messages"`
	AckFailed []Failure `json:"ack_failed"`
	Problems  []Problem `json:"problems"`
}

// Page is one page of a list.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next"`
}

// Send sends messages, each written as JSON, in one call.
func (c *Client) Send(t testing.TB, destination string, messages ...string) []Sent {
	t.Helper()
	response := c.Post(t, destination+"/send", `{"messages":[`+strings.Join(messages, ",")+`]}`)
	return Decode[struct{ Messages []Sent }](t, response.Body).Messages
}

// SendText sends a text message for each body, in one call.
func (c *Client) SendText(t testing.TB, destination string, bodies ...string) []Sent {
	t.Helper()
	messages := make([]string, len(bodies))
	for i, body := range bodies {
		quoted, _ := json.Marshal(body) // a string always has a JSON form
		messages[i] = `{"body":` + string(quoted) + `}`
	}
	return c.Send(t, destination, messages...)
}

// Receive makes one receive, whose request may be nil.
func (c *Client) Receive(t testing.TB, source string, request any) []Message {
	t.Helper()
	return Decode[Batch](t, c.Post(t, source+"/receive", request).Body).Messages
}

// Take waits for one message, and leases it.
func (c *Client) Take(t testing.TB, source string) Message {
	t.Helper()
	messages := c.Receive(t, source, map[string]any{"wait_ms": core.MaxWait.Milliseconds()})
	if len(messages) != 1 {
		t.Fatalf("%s gave %d messages, want 1", source, len(messages))
	}
	return messages[0]
}

// Ack acks, and fails the test unless every receipt is settled.
func (c *Client) Ack(t testing.TB, receipts ...string) {
	t.Helper()
	c.settleAll(t, "ack", "", receipts)
}

// Nack nacks with fields such as `"delay_ms": 0`, which may be empty, and fails
// the test unless every receipt is settled.
func (c *Client) Nack(t testing.TB, fields string, receipts ...string) {
	t.Helper()
	c.settleAll(t, "nack", fields, receipts)
}

func (c *Client) settleAll(t testing.TB, verb, fields string, receipts []string) {
	t.Helper()
	if got := c.Settle(t, verb, fields, receipts...); got.Settled != len(receipts) {
		t.Fatalf("%s of %d receipts answered %+v", verb, len(receipts), got)
	}
}

// Settle calls ack, nack or extend with more fields, such as `"lease_ms": 100`.
func (c *Client) Settle(t testing.TB, verb, fields string, receipts ...string) Settled {
	t.Helper()
	list, _ := json.Marshal(append([]string{}, receipts...)) // strings always have a JSON form
	if fields != "" {
		fields += ","
	}
	return Decode[Settled](t, c.Post(t, verb, `{`+fields+`"receipts":`+string(list)+`}`).Body)
}

// Browse returns the first page of a source's messages, for a query such as "state=dead".
func (c *Client) Browse(t testing.TB, source, query string) []Message {
	t.Helper()
	return Decode[Page[Message]](t, c.Get(t, source+"/messages?"+query).Body).Items
}

// Trail returns what has become of a message.
func (c *Client) Trail(t testing.TB, id string) core.Trail {
	t.Helper()
	return Decode[core.Trail](t, c.Get(t, "messages/"+id).Body)
}

// Counts returns a source's counts.
func (c *Client) Counts(t testing.TB, source string) core.Counts {
	t.Helper()
	return Decode[struct{ Counts core.Counts }](t, c.Get(t, source).Body).Counts
}

// AwaitCounts returns once a source has these counts. Each step nearer to them
// gets the whole of [Patience], since a busy machine makes a long drain slow.
func (c *Client) AwaitCounts(t testing.TB, source string, want core.Counts) {
	t.Helper()
	for nearest := int64(math.MaxInt64); nearest > 0; {
		var got core.Counts
		Eventually(t, func() bool {
			got = c.Counts(t, source)
			return distance(got, want) < nearest
		}, "%s to go from %+v to %+v", source, &got, want)
		if nearest = distance(got, want); nearest > 0 {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func distance(a, b core.Counts) (sum int64) {
	for _, d := range []int64{a.Ready - b.Ready, a.Scheduled - b.Scheduled, a.Leased - b.Leased, a.Dead - b.Dead} {
		sum += max(d, -d)
	}
	return sum
}
