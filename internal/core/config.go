package core

import (
	"log/slog"
	"time"
)

// StoreConfig says which database a gateway uses, and how.
type StoreConfig struct {
	URL             string
	DirectURL       string        // for LISTEN, when URL leads to a pooler; empty means URL
	HistoryMaxBytes int64         // 0 is no bound
	HistoryGrace    time.Duration // how long finished messages outlive history_ms; 0 is the default, and tests shorten it
	MaxConnections  int           // 0 is DefaultMaxConnections
	AuditRetention  time.Duration // 0 is for ever
	Log             *slog.Logger
}
