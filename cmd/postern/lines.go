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

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern/internal/core"
	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

// lineSender sends lines in batches. It is also their reader, so that it can send
// what it has before it waits for more, as it must behind tail -f.
type lineSender struct {
	*sendCommand
	ctx   context.Context
	input io.Reader
	bar   *progress

	batch                 []postern.Message
	batchBytes, firstLine int
	sent, bytesRead       int64
}

func (c *sendCommand) sendLines(ctx context.Context, template postern.Message) error {
	s := &lineSender{sendCommand: c, ctx: ctx, input: standardInput(ctx), bar: inputProgress()}
	s.bar.hidden = s.bar.hidden || c.JSON && isTerminal(os.Stdout)
	err := s.run(template)
	s.bar.clear()
	if err != nil {
		return fmt.Errorf("%w\n%s had been sent before that", err, countOfMessages(s.sent))
	}
	if !c.JSON {
		_, err = fmt.Printf("Sent %s.\n", countOfMessages(s.sent))
	}
	return err
}

func (s *lineSender) run(m postern.Message) (err error) {
	lines := scanLines(s, core.MaxBodyBytes+len("\r\n"))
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

// scanLines reads UTF-8, or UTF-16 with a byte-order mark.
func scanLines(input io.Reader, longest int) *bufio.Scanner {
	lines := bufio.NewScanner(transform.NewReader(bufio.NewReaderSize(input, inputChunk), unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, longest)
	lines.Split(new(lineSplitter).split)
	return lines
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
	s.bar.show(s.bytesRead, "Sent "+countOfMessages(s.sent))
	return nil
}
