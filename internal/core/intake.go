package core

import (
	"encoding/base64"
	"regexp"
	"strings"
	"time"
)

// The limits of intakes and of secrets.
const (
	MaxIntakeHeaders = 64
	// IntakeDedupWindow is how long a redelivery is recognised. GitHub and Stripe redeliver for three days.
	IntakeDedupWindow = 7 * 24 * time.Hour
	// DefaultSecretOverlap is how long a secret goes on working after it has been replaced.
	DefaultSecretOverlap = 24 * time.Hour
)

// Scheme is how an intake's calls are signed.
type Scheme string

// The schemes.
const (
	GitHub   Scheme = "github"
	Stripe   Scheme = "stripe"
	Standard Scheme = "standard"
	Unsigned Scheme = "none"
)

// SecretChange is part of the settings of an intake or a push.
type SecretChange struct {
	Secret        *string `json:"secret,omitempty" minLength:"1" doc:"The key that calls are signed with. It is never shown. For Standard Webhooks it is whsec_ and the base64 of at least 16 bytes."`
	OverlapMillis *int64  `json:"overlap_ms,omitempty" minimum:"0" maximum:"3153600000000" doc:"How long from now the secret before this one goes on working. After a change the default is a day; 0 ends it."`
}

// Key returns the bytes that a scheme signs with, or nil if there is no new secret. Its errors do not quote the secret.
func (c SecretChange) Key(scheme Scheme) ([]byte, error) {
	if c.Secret == nil {
		return nil, nil
	}
	secret := *c.Secret
	switch err := CheckField("secret", secret); {
	case err != nil:
		return nil, err
	case scheme == Unsigned:
		return nil, Errorf(Invalid, `verify is "none", so a secret would check nothing; leave it out, or name the scheme that the sender uses`)
	case secret != strings.TrimSpace(secret):
		return nil, Errorf(Invalid, "secret begins or ends with white space, as one that is read from a file may; remove that")
	case scheme != Standard:
		return []byte(secret), nil
	}
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(secret, "whsec_"), "="))
	if err != nil || len(key) < 16 {
		return nil, Errorf(Invalid, "secret must be whsec_ and then the base64 of at least 16 bytes, such as openssl rand -base64 32 prints")
	}
	return key, nil
}

// Secret is the reverse of SecretChange.Key.
func (s Scheme) Secret(key []byte) *string {
	switch {
	case key == nil:
		return nil
	case s == Standard:
		return new("whsec_" + base64.StdEncoding.EncodeToString(key))
	}
	return new(string(key))
}

// Secrets is a key, and the one before it.
type Secrets struct {
	Current, Old []byte
	OldUntil     time.Time
}

// At returns the keys that hold at a time, the current one first.
func (s Secrets) At(now time.Time) [][]byte {
	if s.Old != nil && now.Before(s.OldUntil) {
		return [][]byte{s.Current, s.Old}
	}
	return [][]byte{s.Current}
}

// IntakeSettings is a change to an intake. What is left out stays as it is.
type IntakeSettings struct {
	Verify Scheme `json:"verify,omitempty" example:"github" doc:"How its calls are signed. The first PUT needs it."`
	SecretChange
	Headers []string `json:"headers,omitzero" maxItems:"64" doc:"Request headers to keep as properties, in lower case and with _ for -. The default is those of its scheme."`
}

// credentialHeader must not become a property, which anyone who browses can read.
var credentialHeader = regexp.MustCompile(`(?i)^(cookie|(proxy-)?authorization)$`)

// CheckHeaders refuses names that no request can have, or that no property should.
func (s IntakeSettings) CheckHeaders() error {
	seen := map[string]bool{}
	for _, name := range s.Headers {
		switch property := HeaderProperty(name); {
		case !headerName.MatchString(name) || len(name) > MaxNameLength:
			return Errorf(Invalid, "headers: %.100q is not the name of a header", name)
		case credentialHeader.MatchString(name):
			return Errorf(Invalid, "headers: %s holds a credential, and every consumer could read it; leave it out", name)
		case property == "host" || property == "transfer_encoding":
			return Errorf(Invalid, "headers: %s is about the connection, and cannot be kept; leave it out", name)
		case seen[property]:
			return Errorf(Invalid, "headers: two of them would be the property %.100s", property)
		default:
			seen[property] = true
		}
	}
	return nil
}

// HeaderProperty is the name of the property that a header becomes.
func HeaderProperty(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }

// Intake is a URL at which a third party sends to a destination without a key.
type Intake struct {
	Name           string    `json:"name" example:"github" doc:"Its name on its destination."`
	Destination    Path      `json:"destination" example:"topics/github" doc:"Where its calls are stored."`
	URL            string    `json:"url" example:"/v1/intakes/OBQ5QZPLKZ6WVTCA7UTKQ3J4YM" doc:"What the sender posts to, relative to any gateway. It cannot be guessed."`
	Verify         Scheme    `json:"verify" example:"github" doc:"How its calls are signed."`
	Headers        []string  `json:"headers" example:"[\"X-GitHub-Event\"]" doc:"The request headers that become properties."`
	SetBy          string    `json:"set_by,omitempty" doc:"The caller who made the last PUT."`
	OldSecretUntil time.Time `json:"old_secret_until,omitzero" doc:"Until then, the secret before the present one works too."`

	Secrets Secrets `json:"-"`
}

// IntakePrefix comes before the token in an intake's URL.
const IntakePrefix = "/v1/intakes/"

// Path is where the intake's settings are.
func (i *Intake) Path() string { return string(i.Destination) + "/intakes/" + i.Name }

// Settings returns the whole of them, with the secret.
func (i *Intake) Settings() IntakeSettings {
	return IntakeSettings{Verify: i.Verify, SecretChange: SecretChange{Secret: i.Verify.Secret(i.Secrets.Current)}, Headers: i.Headers}
}

// Headers returns the headers that carry a scheme's signature, and what it says of the event.
func (s Scheme) Headers() []string {
	return map[Scheme][]string{
		GitHub:   {"X-Hub-Signature-256", "X-GitHub-Event", "X-GitHub-Delivery"},
		Stripe:   {"Stripe-Signature"},
		Standard: {"Webhook-Signature", "Webhook-Id", "Webhook-Timestamp"},
		Unsigned: {},
	}[s]
}
