package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/postern/postern/internal/core"
)

type exportCommand struct {
	Path sourceArgument `arg:"" help:"The queue or subscription."`
	client
}

func (c *exportCommand) Run(ctx context.Context) error {
	source, err := c.conn.Get(ctx, string(c.Path))
	if err != nil {
		return err
	}
	body, err := c.open(ctx, http.MethodGet, string(c.Path)+"/export", nil, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	toTerminal := isTerminal(os.Stdout)
	bar := newProgress(max(unfinishedIn(source.Counts), 1))
	bar.hidden = bar.hidden || toTerminal
	lines, out := bufio.NewReaderSize(body, inputChunk), bufio.NewWriterSize(os.Stdout, inputChunk)
	var count int64
	for {
		// Only whole lines are written, so that what a broken export leaves can be imported.
		var line []byte
		if line, err = lines.ReadBytes('\n'); err != nil {
			break
		} else if toTerminal {
			err = printJSON(json.RawMessage(line))
		} else {
			_, err = out.Write(line)
		}
		if err != nil {
			break
		} else if count++; count%core.MaxBatch == 0 {
			bar.show(count, "Exported "+countOfMessages(count))
		}
	}
	if bar.clear(); !errors.Is(err, io.EOF) {
		return errors.Join(fmt.Errorf("the export broke off after %s, so run it again: %w", countOfMessages(count), err), out.Flush())
	} else if err := out.Flush(); err != nil {
		return err
	}
	_, err = fmt.Fprintf(os.Stderr, "Exported %s.\n", countOfMessages(count))
	return err
}
