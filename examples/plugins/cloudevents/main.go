//go:build wasip1

// Cloudevents wraps each message as a CloudEvents 1.0 event, in the structured JSON format:
//
//	{"source": "https://shop.example.com", "type": "com.example.order"}
//
// Both settings are optional. The source defaults to the message's destination; the type is for messages that have none.
package main

import (
	"cmp"
	"encoding/json"
	"net/url"
	"strconv"
	"time"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/transform"
)

type config struct {
	Source string `json:"source"`
	Type   string `json:"type"`
}

type event struct {
	SpecVersion     string    `json:"specversion"`
	ID              string    `json:"id"`
	Source          string    `json:"source"`
	Type            string    `json:"type"`
	Time            time.Time `json:"time,omitzero"`
	CorrelationID   string    `json:"correlationid,omitempty"`
	PartitionKey    string    `json:"partitionkey,omitempty"`
	Traceparent     string    `json:"traceparent,omitempty"`
	DataContentType string    `json:"datacontenttype,omitempty"`
	Data            any       `json:"data,omitempty"`
	DataBase64      []byte    `json:"data_base64,omitempty"`
}

func init() { transform.Register(wrap) }

func main() {}

func wrap(c config, m *guest.Message) (err error) {
	h := m.Header()
	e := event{
		SpecVersion:   "1.0",
		ID:            h.ID + "-" + strconv.FormatInt(h.Timestamp.UnixMicro(), 10), // a restored database gives ids out again
		Source:        cmp.Or(c.Source, (&url.URL{Path: "/" + h.Destination}).String()),
		Type:          cmp.Or(h.Type, c.Type, "postern.message"),
		Time:          h.Timestamp,
		CorrelationID: h.CorrelationID,
		PartitionKey:  h.GroupID,
		Traceparent:   h.Traceparent,
	}
	switch h.BodyType {
	case "none":
	case "text":
		e.DataContentType, e.Data = cmp.Or(h.ContentType, "text/plain"), string(m.Body)
	case "bytes":
		e.DataContentType, e.DataBase64 = cmp.Or(h.ContentType, "application/octet-stream"), m.Body
	default:
		e.DataContentType, e.Data = cmp.Or(h.ContentType, "application/json"), json.RawMessage(m.Body)
	}
	h.BodyType, h.ContentType = "object", "application/cloudevents+json"
	m.Body, err = json.Marshal(e)
	return err
}
