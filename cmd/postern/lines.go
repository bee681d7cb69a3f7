package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern/internal/core"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

// longSend is when a progress bar appears.
const longSend = 500 * time.Millisecond

// lineSender sends lines in batches. It is also their reader, so that it can send
// what it has before it waits for more, as it must behind tail -f.
type lineSender struct {
	*sendCommand
	ctx   context.Context
	input io.Reader
	start time.Time
	bar   *progressbar.ProgressBar

	batch                 []postern.Message
	batchBytes, firstLine int
	sent, bytesRead       int64
}

func (c *sendCommand) sendLines(ctx context.Context, template postern.Message) error {
	s := &lineSender{sendCommand: c, ctx: ctx, input: standardInput(ctx), start: time.Now()}
	err := s.run(template)
	if s.bar != nil {
		_ = s.bar.Clear()
	}
	if err != nil {
		return fmt.Errorf("%w\n%s had been sent before that", err, countOfMessages(s.sent))
	}
	if !c.JSON {
		_, err = fmt.Printf("Sent %s.\n", countOfMessages(s.sent))
	}
	return err
}

func (s *lineSender) run(m postern.Message) (err error) {
	lines := bufio.NewScanner(transform.NewReader(bufio.NewReaderSize(s, inputChunk), unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, core.MaxBodyBytes+len("\r\n"))
	lines.Split(new(lineSplitter).split)
	number := 1
	// After a failed read, Scan still yields the part of a line that it has.
	for ; lines.Scan() && lines.Err() == nil; number++ {
		line := lines.Text()
		if strings.TrimSpace(line) == "" {
			continue
		}
		if m.Body, err = s.body(line); err == nil && s.BodyType != "bytes" && strings.Contains(line, "\x00") {
			err = errors.New("it has a NUL, as UTF-16 does; save the file as UTF-8")
		}
		if err != nil {
			return errors.Join(s.flush(), fmt.Errorf("line %d: %w", number, err))
		}
		if len(s.batch) == core.MaxBatch || s.batchBytes+len(line) > inputChunk {
			if err := s.flush(); err != nil {
				return err
			}
		}
		if len(s.batch) == 0 {
			s.firstLine = number
		}
		s.batch, s.batchBytes = append(s.batch, m), s.batchBytes+len(line)+s.overhead()
	}
	if err = lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		err = fmt.Errorf("line %d: %w", number, errBodyTooLarge)
	}
	return errors.Join(s.flush(), err)
}

// overhead is the size of the properties that each message repeats.
func (s *lineSender) overhead() (size int) {
	for _, property := range s.Property {
		size += len(property)
	}
	return size
}

// lineSplitter ends a line at LF, CRLF or CR, and looks at each byte once.
type lineSplitter struct {
	searched int
	afterCR  bool
}

func (l *lineSplitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	start := 0
	if l.afterCR && bytes.HasPrefix(data, []byte("\n")) {
		start = 1
	}
	from := max(start, l.searched)
	if end := bytes.IndexAny(data[from:], "\r\n"); end >= 0 {
		l.searched, l.afterCR = 0, data[from+end] == '\r'
		return from + end + 1, data[start : from+end], nil
	}
	if l.searched = len(data); atEOF && len(data) > 0 {
		l.searched = 0
		return len(data), data[start:], nil
	}
	return 0, nil, nil
}

func (s *lineSender) Read(p []byte) (int, error) {
	if err := s.flush(); err != nil {
		return 0, err
	}
	n, err := s.input.Read(p)
	s.bytesRead += int64(n)
	return n, err
}

func (s *lineSender) flush() error {
	batch := s.batch
	if s.batch, s.batchBytes = nil, 0; len(batch) == 0 {
		return nil
	}
	sent, err := s.conn.Send(s.ctx, string(s.Path), batch...)
	if postern.CodeOf(err) == api.CodeOutcomeUnknown {
		return fmt.Errorf("%s from line %d on may or may not have been sent: %w", countOfMessages(int64(len(batch))), s.firstLine, err)
	} else if err != nil {
		return fmt.Errorf("nothing from line %d on was sent: %w", s.firstLine, err)
	}
	s.sent += int64(len(sent))
	if s.JSON {
		for _, one := range sent {
			if err := printJSON(one); err != nil {
				return err
			}
		}
	}
	s.showProgress()
	return nil
}

func (s *lineSender) showProgress() {
	if s.bar == nil {
		if time.Since(s.start) < longSend || !isTerminal(os.Stderr) || isTerminal(os.Stdin) || s.JSON && isTerminal(os.Stdout) {
			return
		}
		size := int64(-1) // a spinner
		if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() {
			size = info.Size() + 1 // the last chunk is read before it is sent, and a full bar stops drawing
		}
		s.bar = progressbar.NewOptions64(size, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
			progressbar.OptionSetSpinnerChangeInterval(0))
	}
	s.bar.Describe("Sent " + countOfMessages(s.sent))
	_ = s.bar.Set64(s.bytesRead)
}
