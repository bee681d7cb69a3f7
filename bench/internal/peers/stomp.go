package peers

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"

	"github.com/postern/postern/bench/internal/proc"
)

// stompConn speaks as much STOMP 1.1 as the workloads need. One goroutine may
// read while another writes.
type stompConn struct {
	in  *bufio.Reader
	out *bufio.Writer
}

type stompFrame struct {
	command, messageID string
	body               []byte
}

// dialSTOMP takes header lines, as do write and call.
func dialSTOMP(ctx context.Context, address, headers string) (*stompConn, error) {
	conn, err := proc.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &stompConn{bufio.NewReaderSize(conn, 64<<10), bufio.NewWriterSize(conn, 64<<10)}
	return c, c.call("CONNECT", "accept-version:1.1\nhost:localhost\n"+headers, nil)
}

// write leaves its errors to the next flush.
func (c *stompConn) write(command, headers string, body []byte) {
	frame := append(append(append(c.out.AvailableBuffer(), command...), '\n'), headers...)
	if body != nil {
		frame = append(strconv.AppendInt(append(frame, "content-length:"...), int64(len(body)), 10), '\n')
	}
	_, _ = c.out.Write(append(append(append(frame, '\n'), body...), 0))
}

// call waits for the broker's receipt. No subscription may be delivering.
func (c *stompConn) call(command, headers string, body []byte) error {
	c.write(command, headers+"receipt:r\n", body)
	if err := c.out.Flush(); err != nil {
		return err
	}
	frame, err := c.read()
	if err == nil && frame.command == "MESSAGE" {
		err = fmt.Errorf("a message came before the receipt of %s", command)
	}
	return err
}

func (c *stompConn) read() (frame stompFrame, err error) {
	length := 0
	for {
		line, err := c.in.ReadSlice('\n')
		if err != nil {
			return frame, err
		}
		line = line[:len(line)-1]
		if frame.command == "" {
			frame.command = string(line)
		} else if len(line) == 0 {
			break
		} else if value, ok := bytes.CutPrefix(line, []byte("message-id:")); ok {
			frame.messageID = string(value)
		} else if value, ok := bytes.CutPrefix(line, []byte("content-length:")); ok {
			if length, err = strconv.Atoi(string(value)); err != nil {
				return frame, err
			}
		}
	}
	frame.body = make([]byte, length)
	if _, err := io.ReadFull(c.in, frame.body); err != nil {
		return frame, err
	}
	rest, err := c.in.ReadSlice(0)
	if frame.command == "ERROR" {
		err = fmt.Errorf("ActiveMQ: %.300s%.300s", frame.body, rest)
	}
	return frame, err
}
