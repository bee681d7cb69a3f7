// Package webhook is what calls in and out look like over HTTP: their signatures, and the
// headers that carry a message's fields beside a raw body. It does no I/O.
package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/core"
)

// tolerance is how far a signed timestamp may be from now, as in Stripe's and Standard Webhooks' own libraries.
const tolerance = 5 * time.Minute

// ErrStale is the Cause of a refusal for a timestamp that is too far from now.
var ErrStale = errors.New("the timestamp is stale")

// Signature is what a call's headers claim. All three schemes sign a prefix and then the body, with HMAC-SHA256.
type Signature struct {
	header     string
	prefix     string
	candidates [][]byte
}

func mac(key []byte, prefix string, body []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(prefix))
	h.Write(body)
	return h.Sum(nil)
}

func standardPrefix(id, timestamp string) string { return id + "." + timestamp + "." }

// Sign adds the headers of Standard Webhooks, with a signature for each secret.
func Sign(h http.Header, id string, body []byte, secrets core.Secrets, now time.Time) {
	timestamp := strconv.FormatInt(now.Unix(), 10)
	var signatures []string
	for _, key := range secrets.At(now) {
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac(key, standardPrefix(id, timestamp), body)))
	}
	h["Webhook-Id"], h["Webhook-Timestamp"], h["Webhook-Signature"] = []string{id}, []string{timestamp}, []string{strings.Join(signatures, " ")}
}

// ReadSignature refuses a call that has no signature, or a stale one. That needs none of its body.
func ReadSignature(scheme core.Scheme, h http.Header, now time.Time) (s Signature, err error) {
	if scheme == core.Unsigned {
		return s, nil
	}
	s.header = scheme.Headers()[0]
	value := strings.Join(h.Values(s.header), ",")
	switch scheme {
	case core.GitHub:
		s.candidates = decodeAll(tagged(strings.Split(value, ","), "sha256="), hex.DecodeString)
	case core.Stripe:
		parts := strings.Split(value, ",")
		timestamp := strings.Join(tagged(parts, "t="), ",")
		s.prefix, s.candidates, err = timestamp+".", decodeAll(tagged(parts, "v1="), hex.DecodeString), checkTimestamp(timestamp, now)
	default:
		timestamp := h.Get("Webhook-Timestamp")
		s.prefix, err = standardPrefix(h.Get("Webhook-Id"), timestamp), checkTimestamp(timestamp, now)
		s.candidates = decodeAll(tagged(strings.Fields(strings.Join(h.Values(s.header), " ")), "v1,"), base64.StdEncoding.DecodeString)
	}
	if s.candidates == nil {
		return s, core.Errorf(core.Unauthenticated, "the call has no signature in a %s header; give the sender this intake's secret", s.header)
	}
	return s, err
}

// tagged returns the rest of each part that starts with tag.
func tagged(parts []string, tag string) (values []string) {
	for _, part := range parts {
		if value, ok := strings.CutPrefix(strings.TrimSpace(part), tag); ok {
			values = append(values, value)
		}
	}
	return values
}

func decodeAll(texts []string, decode func(string) ([]byte, error)) (decoded [][]byte) {
	for _, text := range texts {
		if data, err := decode(text); err == nil {
			decoded = append(decoded, data)
		}
	}
	return decoded
}

func checkTimestamp(text string, now time.Time) error {
	seconds, err := strconv.ParseInt(text, 10, 48)
	if err != nil {
		return core.Errorf(core.Unauthenticated, "the call has no timestamp in seconds, which its signature must cover")
	}
	if now.Sub(time.Unix(seconds, 0)).Abs() > tolerance {
		return &core.Error{
			Code: core.Unauthenticated, Cause: ErrStale,
			Detail: "the call's timestamp is more than 5 minutes from now, so it may be a replay; sign it afresh, and check both clocks",
		}
	}
	return nil
}

// Verify takes the same time however much of a signature is right.
func (s Signature) Verify(body []byte, secrets core.Secrets, now time.Time) error {
	if s.header == "" {
		return nil
	}
	for _, key := range secrets.At(now) {
		want := mac(key, s.prefix, body)
		for _, candidate := range s.candidates {
			if hmac.Equal(candidate, want) {
				return nil
			}
		}
	}
	return core.Errorf(core.Unauthenticated, "the signature in %s does not match; check that both sides have the same secret, and that no proxy changes the body", s.header)
}
