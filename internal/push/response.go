package push

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const (
	// maxUnusedBytes is how much of a body that is no reply is read, to keep the connection.
	maxUnusedBytes = 64 << 10
	// excerptBytes of a failed call's response go into its reason.
	excerptBytes  = 300
	maxRetryAfter = 24 * time.Hour
)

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
	var start []byte
	if status != http.StatusSwitchingProtocols { // whose body would not end with the timeout
		start, _ = io.ReadAll(io.LimitReader(response.Body, maxUnusedBytes))
	}
	switch {
	case status/100 == 2:
		return result{outcome: acked}, nil
	case status == http.StatusGone:
		return result{outcome: gone, reason: core.CleanText("PUT the push again to resume, since the service responded with 410 Gone" + d.excerpt(start))}, nil
	case status/100 == 3:
		return failure("redirects are not followed, so set url to where this one leads; the service responded with %d%s", status, d.excerpt(start)), nil
	}
	r := failure("the service responded with %d %s%s", status, cmp.Or(http.StatusText(status), "(an unknown status)"), d.excerpt(start))
	r.retryAfter = retryDelay(response.Header.Get("Retry-After"), time.Now())
	switch status {
	case http.StatusTooManyRequests:
		r.outcome = throttled
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		520, 521, 522, 523, 524: // Cloudflare's words for the same
		r.overloaded = true
	}
	return r, nil
}

// excerpt returns the start of a response on one line, after a colon. A service may echo the request, and more
// callers may read a reason than may know the push's credentials. So the words that could be part of one are left out.
func (d *delivery) excerpt(body []byte) string {
	separates := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	address, _ := url.Parse(d.grant.URL) // it has just been called
	secrets := strings.Join(slices.Collect(maps.Values(d.grant.Headers)), " ") + " " + strings.Join(slices.Concat(slices.Collect(maps.Values(address.Query()))...), " ")
	for segment := range strings.SplitSeq(address.Path, "/") {
		if len(segment) >= 16 {
			secrets += " " + segment
		}
	}
	words := slices.DeleteFunc(append(strings.Fields(secrets), strings.FieldsFunc(secrets, separates)...), func(word string) bool { return len(word) < 3 })
	slices.SortFunc(words, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	text := strings.Join(strings.Fields(string(body)), " ")
	for _, word := range words {
		text = strings.ReplaceAll(text, word, "***")
	}
	if text == "" {
		return ""
	}
	return ": " + text[:min(len(text), excerptBytes)]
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

// retryDelay reads Retry-After in either of its forms, and returns 0 if there is none.
func retryDelay(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if at, err := http.ParseTime(header); err == nil {
		return min(max(at.Sub(now), 0), maxRetryAfter)
	}
	return 0
}
