package plugins

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/core"
)

const (
	// A call that logs more than this fails.
	maxLogLines = 1000
	maxLogBytes = 1 << 20
	// Longer lines are cut.
	maxLine = 2048
	// logsPerSecond is how many lines of all guests together reach the gateway's log.
	logsPerSecond = 100
)

const (
	levelDebug = iota
	levelInfo
	levelWarn
	levelError
)

var levels = [...]slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError}

// output is what a guest has said during the call under way.
type output struct {
	name string
	sink func(core.PluginLog)

	lines, written int
	stdout, stderr []byte // unfinished lines
	// Either may explain a failure: runtimes put the cause of a crash first, and its stack after it.
	lastError, firstStderr string
}

// log implements postern.log.
func (in *instance) log(level int32, pointer, length uint32) {
	text, ok := in.memory.view(pointer, length)
	if !ok {
		in.stop("logged %d bytes at %d, outside its memory", length, pointer)
	}
	text = text[:min(len(text), maxLine)]
	in.spendLog(1, len(text))
	if level >= levelError {
		in.lastError = string(text)
	}
	in.emit(int(min(max(level, levelDebug), levelError)), string(text))
}

func (in *instance) spendLog(lines, size int) {
	in.check()
	in.lines += lines
	in.written += size
	if in.lines > maxLogLines || in.written > maxLogBytes {
		in.stop("logged more than %d lines or %s in one call", maxLogLines, mebibytes(maxLogBytes))
	}
}

// A stream turns a guest's standard output or error into log lines.
type stream struct {
	in    *instance
	line  *[]byte
	level int
}

func (s *stream) Write(p []byte) (int, error) {
	s.in.spendLog(0, len(p))
	for part := range bytes.Lines(p) {
		text, ended := bytes.CutSuffix(part, []byte("\n"))
		*s.line = append(*s.line, text[:min(len(text), maxLine-len(*s.line))]...)
		if ended {
			s.in.spendLog(1, 0)
			s.in.endLine(s.line, s.level)
		}
	}
	return len(p), nil
}

func (in *instance) endLine(line *[]byte, level int) {
	if len(*line) == 0 {
		return
	}
	text := string(*line)
	*line = (*line)[:0]
	if line == &in.stderr && (in.firstStderr == "" || strings.HasPrefix(text, "panic: ")) {
		in.firstStderr = text
	}
	in.emit(level, text)
}

func (in *instance) endLines() {
	in.endLine(&in.stdout, levelInfo)
	in.endLine(&in.stderr, levelWarn)
}

func (in *instance) resetOutput() {
	if in.lines+in.written > 0 {
		in.endLines()
		in.lines, in.written, in.lastError, in.firstStderr = 0, 0, "", ""
	}
}

// lastWords returns the guest's own account of a failure, if it gave one.
func (in *instance) lastWords() string {
	in.endLines()
	return cmp.Or(in.lastError, in.firstStderr)
}

func (in *instance) emit(level int, text string) {
	switch {
	case in.sink != nil:
		in.sink(core.PluginLog{Level: strings.ToLower(levels[level].String()), Text: core.CleanText(text)})
	case slog.Default().Enabled(in.caller, levels[level]) && in.host.logs.allow(in.caller):
		slog.Log(in.caller, levels[level], "plugin log", "plugin", in.name, "text", core.CleanText(text))
	}
}

// A logLimiter lets logsPerSecond lines through, and says how many it held back.
type logLimiter struct {
	mu    sync.Mutex
	since time.Time
	count int
}

func (l *logLimiter) allow(ctx context.Context) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); now.Sub(l.since) >= time.Second {
		if l.count > logsPerSecond {
			slog.WarnContext(ctx, "plugins logged too fast", "dropped", l.count-logsPerSecond)
		}
		l.since, l.count = now, 0
	}
	l.count++
	return l.count <= logsPerSecond
}
