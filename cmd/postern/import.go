package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/sdk/go/api"
)

type importCommand struct {
	Path pathArgument `arg:"" help:"The queue or topic, or a subscription that gets them alone."`
	Tag  string       `help:"Any text. Under a new one, messages that were imported there before are imported again."`
	client
}

// importer sends lines in batches.
type importer struct {
	*importCommand
	progress *progress
	total    api.ImportResult

	batch     []byte
	lines     int
	bytesRead int64
}

func (c *importCommand) Run(ctx context.Context) error {
	i := &importer{importCommand: c, progress: inputProgress()}
	err := i.run(ctx, standardInput(ctx))
	if i.progress.clear(); err != nil {
		return fmt.Errorf("%w\n%s had been imported before that; once that is put right, import the whole file again, which doubles nothing", err, countOfMessages(i.total.Count))
	}
	if i.total.Duplicates > 0 {
		return c.report(i.total, "Imported %s. %d had been imported there before; a new --tag would import them again.", countOfMessages(i.total.Count), i.total.Duplicates)
	}
	return c.report(i.total, "Imported %s.", countOfMessages(i.total.Count))
}

func (i *importer) run(ctx context.Context, input io.Reader) error {
	lines, number := scanLines(input, core.MaxRequestBytes-1), 1
	for ; lines.Scan() && lines.Err() == nil; number++ {
		line := lines.Bytes()
		if i.bytesRead += int64(len(line)) + 1; len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		if _, err := wire.ParseExported(line); err != nil {
			return errors.Join(i.flush(ctx), fmt.Errorf("line %d: %w", number, err))
		}
		if i.lines == core.MaxBatch || i.lines > 0 && len(i.batch)+len(line) > inputChunk {
			if err := i.flush(ctx); err != nil {
				return err
			}
		}
		i.batch, i.lines = append(append(i.batch, line...), '\n'), i.lines+1
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d is over %d MiB, so it is not from an export", number, core.MaxRequestBytes>>20)
	} else if err != nil {
		return err
	}
	return i.flush(ctx)
}

func (i *importer) flush(ctx context.Context) error {
	body, err := i.open(ctx, http.MethodPost, string(i.Path)+"/import", url.Values{"tag": {i.Tag}}, i.batch)
	if err != nil {
		return err
	}
	defer body.Close()
	var result api.ImportResult
	err = json.NewDecoder(body).Decode(&result)
	i.batch, i.lines = i.batch[:0], 0
	i.total.Count, i.total.Duplicates = i.total.Count+result.Count, i.total.Duplicates+result.Duplicates
	i.progress.show(i.bytesRead, "Imported "+countOfMessages(i.total.Count))
	return err
}
