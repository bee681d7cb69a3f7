package push

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const (
	// maxUnusedBytes is how much of a body that is no reply is read, to keep the connection.
	maxUnusedBytes = 64 << 10
	maxRetryAfter  = 24 * time.Hour
)

// outcome is how a call ended. Only the first two count as a delivery.
type outcome int

const (
	acked outcome = iota
	failed
	gone        // the service responded with 410
	unreachable // no connection could be made
	abandoned   // this gateway is closing, was too late for its slot, or needed the memory back before it could connect
)

var outcomeNames = [...]string{acked: "ok", failed: "failed", gone: "gone", unreachable: "unreachable", abandoned: "abandoned"}

// result never holds text from the service, which could echo the secret headers.
type result struct {
	outcome     outcome
	reason      string
	delayMillis *int64
	reply       *core.Message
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
		return failure("the service did not finish its response within timeout_ms (%v)", d.grant.Timeout)
	}
	return failure("the service hung up before the end of its response, or did not respond in HTTP")
}

// request is signed as Standard Webhooks specifies. Of the message, only its id
// and its traceparent, which a send has checked, go into headers.
func (d *delivery) request(ctx context.Context, now time.Time, traceparent string, cutOff func()) (*http.Request, error) {
	m := d.message
	body := wire.AppendMessage(make([]byte, 0, 512+len(m.Body)), m, false)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, d.grant.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if large := d.large; large != nil {
		large.memory.Add(len(body) - len(m.Body))
		large.data, large.cutOff, m.Body = body, cutOff, nil
		request.GetBody = large.open
		if request.Body, err = large.open(); err != nil {
			return nil, err
		}
	}
	id, timestamp := d.webhookID(), strconv.FormatInt(now.Unix(), 10)
	mac := hmac.New(sha256.New, d.grant.Secret)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	request.Header = http.Header{
		"Content-Type":      {"application/json"},
		"User-Agent":        {"Postern"},
		"Webhook-Id":        {id},
		"Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
		// This is not sent. It has net/http try again when a kept connection turns
		// out to be closed, which tells a service that is down from one that failed.
		"Idempotency-Key": nil,
	}
	if traceparent != "" {
		request.Header.Set("Traceparent", traceparent)
	}
	for name, value := range d.grant.Headers {
		request.Header.Set(name, value)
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

// read fails only if a reply is due and the body breaks off.
func (d *delivery) read(response *http.Response) (result, error) {
	status := response.StatusCode
	if status/100 == 2 && d.message.ReplyTo != "" {
		body, err := io.ReadAll(io.LimitReader(response.Body, core.MaxBodyBytes+1))
		if err != nil || len(body) == 0 {
			return result{outcome: acked}, err
		}
		reply, err := d.reply(response.Header, body)
		if err != nil {
			return failure("the response cannot be a reply: %v", err), nil
		}
		return result{outcome: acked, reply: reply}, nil
	}
	if status != http.StatusSwitchingProtocols { // whose body would not end with the timeout
		_, _ = io.CopyN(io.Discard, response.Body, maxUnusedBytes)
	}
	switch {
	case status/100 == 2:
		return result{outcome: acked}, nil
	case status == http.StatusGone:
		return result{outcome: gone, reason: "the service responded with 410 Gone; PUT the push again to resume"}, nil
	case status/100 == 3:
		return failure("the service responded with %d, and redirects are not followed; set url to where it leads", status), nil
	}
	r := failure("the service responded with %d %s", status, cmp.Or(http.StatusText(status), "(an unknown status)"))
	r.delayMillis = retryDelay(response.Header.Get("Retry-After"), time.Now())
	return r, nil
}

func (d *delivery) reply(header http.Header, body []byte) (reply *core.Message, err error) {
	if len(body) > core.MaxBodyBytes {
		return nil, fmt.Errorf("its body is over the limit of %d MiB", core.MaxBodyBytes>>20)
	}
	if encoding := header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, errors.New("it has a Content-Encoding; respond uncompressed")
	}
	m := d.message
	reply = &core.Message{
		Priority: core.DefaultPriority, CorrelationID: cmp.Or(m.CorrelationID, m.ID.String()),
		Sender: d.grant.Owner, Traceparent: m.Traceparent,
	}
	if err := wire.SetContent(reply, header.Get("Content-Type"), body); err != nil {
		return nil, err
	}
	if reply.Properties, err = wire.ParsePropertiesHeader(header.Values(wire.PropertiesHeader)); err != nil {
		return nil, err
	}
	return reply, reply.Check()
}

// retryDelay reads Retry-After in either of its forms. Nil leaves it to the source's backoff.
func retryDelay(header string, now time.Time) *int64 {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return new(min(time.Duration(seconds)*time.Second, maxRetryAfter).Milliseconds())
	}
	if at, err := http.ParseTime(header); err == nil {
		return new(min(max(at.Sub(now), 0), maxRetryAfter).Milliseconds())
	}
	return nil
}
