package main

import (
	"testing"
	"time"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/transform"
)

func TestTextIsWrapped(t *testing.T) {
	m := guest.NewMessage(guest.Header{ID: "ID:1", Timestamp: time.Unix(1, 0).UTC(), Destination: "queues/q", BodyType: "text"}, []byte("hi"))
	if err := transform.Run(`{"type": "greeting"}`, m); err != nil {
		t.Fatal(err)
	}
	const want = `{"specversion":"1.0","id":"ID:1-1000000","source":"/queues/q","type":"greeting","time":"1970-01-01T00:00:01Z","datacontenttype":"text/plain","data":"hi"}`
	if string(m.Body) != want || m.Header().BodyType != "object" {
		t.Errorf("got %s as %s", m.Body, m.Header().BodyType)
	}
}
