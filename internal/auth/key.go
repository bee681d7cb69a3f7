package auth

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"strings"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/pgstore"
)

// A key's text is postern_ID_SECRET. The prefix lets secret scanners find it. The
// secret has 130 random bits, so a fast hash is enough to store it.
const keyPrefix = "postern_"

// NewKey returns a key's text, and what to store of it.
func NewKey(name string, scopes []string) (text string, key core.Key, err error) {
	err = core.CheckName(name)
	for _, scope := range scopes {
		err = cmp.Or(err, checkScope(scope))
	}
	if err != nil {
		return "", key, err
	}
	id := rand.Text()[:12]
	text = keyPrefix + id + "_" + rand.Text()
	digest := sha256.Sum256([]byte(text))
	return text, core.Key{ID: id, Name: name, SHA256: digest[:], Scopes: scopes}, nil
}

func findKey(ring *pgstore.Keyring, text string) (Caller, error) {
	id, _, _ := strings.Cut(text[len(keyPrefix):], "_")
	key, digest := ring.Keys[id], sha256.Sum256([]byte(text))
	if subtle.ConstantTimeCompare(key.SHA256, digest[:]) != 1 {
		return Caller{}, errWrongKey
	}
	return Caller{Name: key.Name, Scopes: key.Scopes, keyID: id, expiresAt: key.ExpiresAt}, nil
}
