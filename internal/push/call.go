package push

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/webhook"
	"github.com/postern/postern/internal/wire"
)

// outcome is how a call ended. Only the first two count as a delivery.
type outcome int

const (
	acked outcome = iota
	failed
	gone        // the service responded with 410
	throttled   // the service responded with 429
	unreachable // no connection could be made
	abandoned   // this gateway is closing, was too late for its slot, or needed the memory back before it could connect
)

var outcomeNames = [...]string{acked: "ok", failed: "failed", gone: "gone", throttled: "throttled", unreachable: "unreachable", abandoned: "abandoned"}

type result struct {
	outcome    outcome
	reason     string
	retryAfter time.Duration // 0 if the service did not say
	overloaded bool          // it failed in a way that says more of the service than of the message
	reply      *core.Message
}

func failure(format string, args ...any) result {
	return result{outcome: failed, reason: core.CleanText(fmt.Sprintf(format, args...))}
}

func (d *delivery) call() (r result) {
	start, span := time.Now(), d.runner.config.Telemetry.Pushing(d.message)
	defer func() {
		if r.outcome == acked {
			span.End("", "")
		} else {
			span.End(outcomeNames[r.outcome], r.reason)
		}
		d.runner.timers[r.outcome].Since(start)
	}()
	if d.large != nil {
		defer d.large.release()
	}
	if start.After(d.startBy) {
		return result{outcome: abandoned}
	}
	ctx, cancel := context.WithDeadline(d.runner.closing, start.Add(d.grant.Timeout))
	defer cancel()
	ctx, cutOff := context.WithCancelCause(ctx)
	defer cutOff(nil)
	var connected atomic.Bool
	request, err := d.request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}), start, span.Traceparent, func() { cutOff(errStalled) })
	if err != nil {
		return result{outcome: unreachable, reason: "the URL is not valid; set it again"}
	}
	// A transport alone follows no redirects, and its errors leave the URL out.
	response, err := d.runner.transport.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		if r, err = d.read(response); err == nil {
			return r
		}
	}
	switch {
	case d.runner.closing.Err() != nil:
		return result{outcome: abandoned}
	case errors.Is(context.Cause(ctx), errStalled):
		if !connected.Load() {
			return result{outcome: abandoned}
		}
		return failure("%v", errStalled)
	case !connected.Load() && ctx.Err() != nil:
		return result{outcome: unreachable, reason: fmt.Sprintf("the service cannot be reached: no connection within timeout_ms (%v)", d.grant.Timeout)}
	case !connected.Load():
		return result{outcome: unreachable, reason: core.CleanText("the service cannot be reached: " + err.Error())}
	case ctx.Err() != nil:
		r = failure("the service did not finish its response within timeout_ms (%v)", d.grant.Timeout)
	default:
		r = failure("the service hung up before the end of its response, or did not respond in HTTP")
	}
	r.overloaded = true
	return r
}

// request is signed as Standard Webhooks specifies.
func (d *delivery) request(ctx context.Context, now time.Time, traceparent string, cutOff func()) (*http.Request, error) {
	m, id := d.message, d.webhookID()
	header := http.Header{
		"User-Agent": {"Postern"},
		// This is not sent. It has net/http try again when a kept connection turns
		// out to be closed, which tells a service that is down from one that failed.
		"Idempotency-Key": nil,
	}
	body, contentType := m.Body, webhook.ContentType(m)
	switch d.grant.Format {
	case core.AsCloudEvent:
		webhook.WriteCloudEvent(header, m, id)
		fallthrough
	case core.AsRaw:
		webhook.WriteFields(header, m)
	default:
		body, contentType = wire.AppendMessage(make([]byte, 0, 512+len(m.Body)), m, false), "application/json"
	}
	if contentType != "" {
		header["Content-Type"] = []string{contentType}
	}
	webhook.Sign(header, id, body, d.grant.Secrets, now)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, d.grant.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if large := d.large; large != nil && len(body) > 0 {
		large.memory.Add(len(body) - len(m.Body))
		large.data, large.cutOff, m.Body = body, cutOff, nil
		request.GetBody = large.open
		if request.Body, err = large.open(); err != nil {
			return nil, err
		}
	}
	request.Header = header
	if traceparent != "" {
		request.Header.Set("Traceparent", traceparent)
	}
	// The message's own fields stand before the push's headers.
	for name, value := range d.grant.Headers {
		if own := strings.ToLower(name); header.Get(name) == "" || !strings.HasPrefix(own, "ce-") && !strings.HasPrefix(own, "postern-") {
			header.Set(name, value)
		}
	}
	return request, nil
}

// webhookID is what a service drops repeats by. It has the source, since two subscriptions may push
// one message to one service, and the time of the send, since a restored database gives ids out again.
func (d *delivery) webhookID() string {
	m := d.message
	id := fmt.Sprintf("msg_%x_%x", m.Receipt.SourceID, int64(m.ID))
	if m.ID <= d.grant.LastOfFormat1 { // the service may already know it by this
		return id
	}
	return fmt.Sprintf("%s_%x", id, m.Timestamp.UnixMicro())
}
