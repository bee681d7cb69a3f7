package httpapi

import (
	"net/http"
	"time"
)

// A client must take each piece within the write timeout. The deadline is per
// piece, so that a slow link can still carry a large answer or an endless stream.
const writePieceBytes = 256 << 10

// write fails only with errHungUp, and so does flush.
func (c *call) write(data []byte) error {
	for len(data) > 0 {
		c.renewWriteDeadline()
		stop := c.watchForStall()
		n, err := c.w.Write(data[:min(len(data), writePieceBytes)])
		if stop(); err != nil {
			return errHungUp
		}
		data = data[n:]
	}
	return nil
}

func (c *call) flush() error {
	defer c.watchForStall()()
	if http.NewResponseController(c.w).Flush() != nil {
		return errHungUp
	}
	return nil
}

func (c *call) renewWriteDeadline() { c.setWriteDeadline(time.Now().Add(c.api.WriteTimeout)) }

func (c *call) setWriteDeadline(t time.Time) {
	_ = http.NewResponseController(c.w).SetWriteDeadline(t) // on a broken connection, the write fails too
}
