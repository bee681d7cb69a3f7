package core

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// The limits of push.
const (
	MaxPushConcurrency = 1000
	MaxPushURLBytes    = 4096
	MaxPushHeaders     = 64
	MaxPushHeaderBytes = 16 << 10
)

// PushSettings is a change to a source's push. A nil field stays as it is.
type PushSettings struct {
	URL           *string           `json:"url,omitempty" example:"https://shop.example.com/hooks/orders" doc:"The service to POST each message to. The first PUT needs it."`
	Concurrency   *int64            `json:"concurrency,omitempty" minimum:"1" maximum:"1000" doc:"The most calls at once, over all gateways. The default is 16."`
	TimeoutMillis *int64            `json:"timeout_ms,omitempty" minimum:"1" maximum:"3600000" doc:"How long one call may take. The default is 30 s."`
	Headers       map[string]string `json:"headers,omitempty" maxProperties:"64" doc:"Sent with every call, and never shown again. They replace all the earlier ones."`
	Format        PushFormat        `json:"format,omitempty" doc:"What a call looks like. The default is message."`
	SecretChange
}

// PushFormat is how a message is put in a call.
type PushFormat string

// The formats of push.
const (
	AsMessage    PushFormat = "message"
	AsRaw        PushFormat = "raw"
	AsCloudEvent PushFormat = "cloudevents"
)

// PushState is whether push is calling its service.
type PushState string

// The states of push.
const (
	PushActive      PushState = "active"
	PushUnreachable PushState = "unreachable"
	PushPaused      PushState = "paused"
)

// Push is what may be shown of a source's push.
type Push struct {
	Source         Path       `json:"source" example:"queues/orders" doc:"Whose messages are pushed."`
	URL            string     `json:"url" example:"https://shop.example.com/hooks/orders" doc:"The service that is called."`
	Concurrency    int        `json:"concurrency" example:"16" doc:"The most calls at once."`
	TimeoutMillis  int64      `json:"timeout_ms" example:"30000" doc:"How long one call may take."`
	Format         PushFormat `json:"format" doc:"What a call looks like."`
	SetBy          string     `json:"set_by,omitempty" doc:"The caller who made the last PUT."`
	State          PushState  `json:"state" doc:"Whether the service is being called."`
	RetryAt        time.Time  `json:"retry_at,omitzero" doc:"While it is unreachable or has asked for a pause, the earliest next try."`
	SlowedTo       int        `json:"slowed_to,omitempty" doc:"While the service is overloaded, the most calls at once."`
	LastError      string     `json:"last_error,omitempty" doc:"Why a call last failed, since the last PUT."`
	LastErrorAt    time.Time  `json:"last_error_at,omitzero" doc:"When that was."`
	FailingSince   time.Time  `json:"failing_since,omitzero" doc:"Set if a call failed then, and none has succeeded since."`
	Secret         string     `json:"secret,omitempty" doc:"The key that calls are signed with, as Standard Webhooks libraries take it. Only a PUT that creates the push, and gives none, returns it."`
	OldSecretUntil time.Time  `json:"old_secret_until,omitzero" doc:"Until then, calls are also signed with the secret before the present one."`
}

// Check refuses settings that no call could be made with. Its errors quote neither
// the URL nor a header's value, since either may hold a credential.
func (s PushSettings) Check() error {
	if s.URL != nil {
		if err := checkPushURL(*s.URL); err != nil {
			return err
		}
	}
	return At("headers", checkPushHeaders(s.Headers))
}

// Server returns the scheme and host of a URL that has been checked, or nothing if there is none.
func (s PushSettings) Server() string {
	if s.URL == nil {
		return ""
	}
	u, _ := url.Parse(*s.URL)
	return u.Scheme + "://" + strings.ToLower(u.Host)
}

func checkPushURL(text string) error {
	if len(text) > MaxPushURLBytes {
		return Errorf(Invalid, "url is %d bytes long; the limit is %d", len(text), MaxPushURLBytes)
	}
	u, err := url.Parse(text)
	switch {
	case strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return Errorf(Invalid, "url holds a space or a control character; remove it, or write it with %%")
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "":
		return Errorf(Invalid, "url must be a whole http or https URL, such as https://shop.example.com/hooks/orders")
	case u.User != nil:
		return Errorf(Invalid, "url holds a user name, and GET shows the URL; put an Authorization header in headers instead")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return Errorf(Invalid, "the port in url must be from 1 to 65535")
	}
	return nil
}

var (
	headerName     = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
	reservedHeader = regexp.MustCompile(`(?i)^(webhook-.*|content-.*|traceparent|host|connection|proxy-connection|keep-alive|` +
		`transfer-encoding|te|trailer|upgrade|expect|accept-encoding)$`)
)

func checkPushHeaders(headers map[string]string) error {
	if len(headers) > MaxPushHeaders {
		return Errorf(Invalid, "there are %d and the limit is %d", len(headers), MaxPushHeaders)
	}
	size, seen := 0, map[string]bool{}
	for name, value := range headers {
		switch size += len(name) + len(value); {
		case size > MaxPushHeaderBytes:
			return Errorf(TooLarge, "they take more than %d bytes", MaxPushHeaderBytes)
		case !headerName.MatchString(name):
			return Errorf(Invalid, `a name is empty, or holds what HTTP does not allow in one; write them as {"Name": "value"}`)
		case reservedHeader.MatchString(name):
			return Errorf(Invalid, "%.100s is the gateway's to set; leave it out", name)
		case seen[strings.ToLower(name)]:
			return Errorf(Invalid, "%.100s is there twice, since case does not count", name)
		case strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
			return Errorf(Invalid, "the value of %.100s holds a line break or another control character; remove it", name)
		}
		seen[strings.ToLower(name)] = true
	}
	return nil
}
