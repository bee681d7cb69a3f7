package auth

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// maxTicketBytes has room for the longest selector, and fits a request's head.
const maxTicketBytes = 512 << 10

var errWrongTicket = core.Errorf(core.Unauthenticated, "the ticket was not made on this database, or has been altered; get another with POST /v1/tickets")

// Ticket is the one stream that its holder may open.
type Ticket struct {
	Path        core.Path        `json:"p"`
	Selector    string           `json:"s,omitempty"`
	Plugins     []core.PluginRef `json:"w,omitempty"`
	AckMode     core.AckMode     `json:"a,omitempty"`
	NotBefore   string           `json:"n,omitempty"` // a live stream's earliest event id
	LastEventID string           `json:"l,omitempty"` // where to resume if the holder does not say
	Browses     bool             `json:"b,omitempty"` // its maker may browse Path
}

// sealedTicket is encrypted under the database's secret. So every gateway can
// read it, nothing is stored, and its holder learns no selector or config.
type sealedTicket struct {
	Ticket
	Maker     string `json:"m,omitempty"`
	KeyID     string `json:"k,omitempty"`
	Signer    string `json:"g,omitempty"` // the thumbprint of the key that signed the maker's token
	ExpiresAt int64  `json:"e"`           // Unix milliseconds
}

// Issue returns the text of a ticket that lasts for life, and no longer than
// its maker's own credential.
func (g *Guard) Issue(maker *Caller, ticket Ticket, life time.Duration) (text string, expiresAt time.Time, err error) {
	expiresAt = time.Now().Add(life)
	if !maker.expiresAt.IsZero() && maker.expiresAt.Before(expiresAt) {
		expiresAt = maker.expiresAt
	}
	expiresAt = expiresAt.Truncate(time.Millisecond)
	sealed := sealedTicket{Ticket: ticket, Maker: maker.Name, KeyID: maker.keyID, ExpiresAt: expiresAt.UnixMilli()}
	if maker.signer != nil {
		sealed.Signer = maker.signer.thumbprint
	}
	plain, err := json.Marshal(sealed)
	if err != nil {
		return "", expiresAt, err
	}
	aead, err := ticketCipher(g.access.LastKeyring())
	if err != nil {
		return "", expiresAt, err
	}
	text = base64.RawURLEncoding.EncodeToString(aead.Seal(nil, nil, plain, nil))
	if len(text) > maxTicketBytes {
		return "", expiresAt, core.Errorf(core.TooLarge, "the ticket would be over %d KiB, too long for a URL; shorten the plugins' configs", maxTicketBytes>>10)
	}
	return text, expiresAt, nil
}

// Redeem returns the holder of a ticket, who has its maker's name and no scopes.
func (g *Guard) Redeem(ctx context.Context, text string) (Caller, error) {
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil {
		return Caller{}, errWrongTicket
	}
	return g.check(ctx, time.Now(), func(ring *pgstore.Keyring) (Caller, error) {
		aead, err := ticketCipher(ring)
		if err != nil {
			return Caller{}, err
		}
		var t sealedTicket
		if plain, err := aead.Open(nil, nil, sealed, nil); err != nil || json.Unmarshal(plain, &t) != nil {
			return Caller{}, errWrongTicket
		}
		c := Caller{Name: t.Maker, Ticket: &t.Ticket, keyID: t.KeyID, expiresAt: time.UnixMilli(t.ExpiresAt)}
		if t.Signer != "" && g.issuer != nil {
			c.signer, err = g.issuer.signers.find(t.Signer, func(s *signer) bool { return s.thumbprint == t.Signer })
		}
		return c, err
	})
}

func ticketCipher(ring *pgstore.Keyring) (cipher.AEAD, error) {
	block, err := aes.NewCipher(ring.TicketSecret)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
