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
	"strings"
	"time"
	"unicode/utf8"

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
	if h.BodyType != "none" {
		e.DataContentType = cmp.Or(h.ContentType, defaultTypes[h.BodyType], "application/json")
		e.setData(m.Body, h.BodyType == "bytes")
	}
	h.BodyType, h.ContentType = "object", "application/cloudevents+json"
	m.Body, err = json.Marshal(e)
	return err
}

var defaultTypes = map[string]string{"text": "text/plain", "bytes": "application/octet-stream"}

// setData goes by the content type, as the specification does: data is a JSON value if that says JSON, and otherwise a string.
func (e *event) setData(body []byte, binary bool) {
	mediaType, _, _ := strings.Cut(strings.ToLower(e.DataContentType), ";")
	mediaType = strings.TrimSpace(mediaType)
	saysJSON := strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")
	switch {
	case saysJSON && utf8.Valid(body) && json.Valid(body):
		e.Data = json.RawMessage(body)
	case saysJSON || binary:
		e.DataBase64 = body
	default:
		e.Data = string(body)
	}
}
