package httpapi

import (
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"

	"github.com/postern/postern/internal/wire"
)

// BenchmarkDecode shows why some routes read their own bodies. huma's side is flattered: it
// stops at a struct with the body still in JSON, while wire's ends with checked messages.
func BenchmarkDecode(b *testing.B) {
	const (
		message = `{"body": "` + "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef" + `", "properties": {"region": "eu", "qty": 2, "rush": true}}`
		receipt = `"AAAAAAAAAAEAAAAAAAAAKkv5Ly0PZ3ri"`
	)
	list := func(item string) string { return "[" + strings.Repeat(item+",", 99) + item + "]" }
	type humaSend struct {
		Messages []struct {
			Body       any            `json:"body"`
			Properties map[string]any `json:"properties"`
		} `json:"messages"`
	}
	compareDecoders[humaSend](b, "send", `{"messages": `+list(message)+`}`, wire.SendRequest{}, wire.ParseSend)
	compareDecoders[humaSend](b, "request", `{"messages": [`+message+`]}`, wire.RepliesRequest{}, wire.ParseRequest)
	type humaTransaction struct {
		Ack  []string `json:"ack"`
		Send []struct {
			Destination string `json:"destination"`
			humaSend
		} `json:"send"`
	}
	compareDecoders[humaTransaction](b, "transaction", `{"ack": `+list(receipt)+`, "send": [{"destination": "queues/q", "messages": `+list(message)+`}]}`,
		wire.TransactionRequest{}, wire.ParseTransaction)
	compareDecoders[wire.ReceiveRequest](b, "receive", `{"max": 100, "ack": `+list(receipt)+`}`, wire.ReceiveRequest{}, wire.ParseReceive)
	compareDecoders[wire.AckRequest](b, "ack", `{"receipts": [`+receipt+`]}`, wire.AckRequest{}, wire.ParseAck)
}

func compareDecoders[ForHuma, T any](b *testing.B, name, text string, request any, parse func([]byte) (T, error)) {
	data, schemas := []byte(text), newRegistry()
	schema := schemas.of(request)
	for _, s := range schemas.Map() {
		s.PrecomputeMessages()
	}
	b.Run(name+"/wire", func(b *testing.B) {
		for b.Loop() {
			if _, err := parse(data); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run(name+"/huma", func(b *testing.B) {
		path, result := huma.NewPathBuffer(nil, 0), &huma.ValidateResult{}
		for b.Loop() {
			var tree any
			if err := unmarshal(data, &tree); err != nil {
				b.Fatal(err)
			}
			huma.Validate(schemas, schema, path, huma.ModeWriteToServer, tree, result)
			if err := unmarshal(data, new(ForHuma)); err != nil || result.Errors != nil {
				b.Fatal(err, result.Errors)
			}
		}
	})
}
