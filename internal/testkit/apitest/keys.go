package apitest

import (
	"testing"

	"github.com/postern/postern/internal/auth"
	"github.com/postern/postern/pgstore"
)

// CreateKey makes a key in a migrated database, and returns its text.
func CreateKey(t testing.TB, databaseURL, name string, scopes ...string) string {
	t.Helper()
	text, key, err := auth.NewKey(name, scopes)
	if err != nil {
		t.Fatal(err)
	}
	withKeys(t, databaseURL, func(keys *pgstore.KeyTable) error { return keys.Create(t.Context(), key, 0) })
	return text
}

// RevokeKey revokes the key that has a name.
func RevokeKey(t testing.TB, databaseURL, name string) {
	t.Helper()
	withKeys(t, databaseURL, func(keys *pgstore.KeyTable) error { return keys.Revoke(t.Context(), name) })
}

func withKeys(t testing.TB, databaseURL string, do func(*pgstore.KeyTable) error) {
	t.Helper()
	keys, err := pgstore.OpenKeyTable(t.Context(), databaseURL)
	if err == nil {
		defer keys.Close()
		err = do(keys)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// As returns a client of the same gateway that presents a key or a token.
func (c *Client) As(bearer string) *Client {
	as := *c
	as.Header = c.Header.Clone()
	as.Header.Set("Authorization", "Bearer "+bearer)
	return &as
}
