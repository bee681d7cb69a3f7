package core

import "time"

// Key is what is stored of an API key.
type Key struct {
	ID        string // the part of the key's text that is no secret
	Name      string
	SHA256    []byte // of the key's text
	Scopes    []string
	CreatedAt time.Time
	ExpiresAt time.Time // zero is never
	RevokedAt time.Time // zero while it stands

	LastUsedAt time.Time // zero if it never was; only a list has it
}

// Visibility is the paths that a list may show.
type Visibility struct {
	Paths, Prefixes []string // of durable paths
	Owner           string   // of temporary ones
}
