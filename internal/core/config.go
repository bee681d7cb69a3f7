package core

import "log/slog"

// StoreConfig says which database a gateway uses, and how.
type StoreConfig struct {
	URL             string
	DirectURL       string // for LISTEN, when URL leads to a pooler; empty means URL
	HistoryMaxBytes int64  // 0 is no bound
	Log             *slog.Logger
}
