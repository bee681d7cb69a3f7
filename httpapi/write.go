package httpapi

import (
	"net/http"
	"time"
)

// A client must take each piece within the write timeout. The deadline is per
// piece, so that a slow link can still carry a large response or an endless stream.
const writePieceBytes = 256 << 10

// write fails only with errHungUp, and so does flush.
func (c *call) write(data []byte) error {
	for len(data) > 0 {
		c.renewWriteDeadline()
		stop := c.watchForStall()
		n, err := c.w.Write(data[:min(len(data), writePieceBytes)])
		if cutOff := stop(); cutOff || err != nil {
			return errHungUp
		}
		data = data[n:]
	}
	return nil
}

func (c *call) flush() error {
	stop := c.watchForStall()
	err := http.NewResponseController(c.w).Flush()
	if cutOff := stop(); cutOff || err != nil {
		return errHungUp
	}
	return nil
}

// watchForStall cuts the client off if the write that follows stalls while its memory is needed.
func (c *call) watchForStall() (stop func() (wasCutOff bool)) {
	if c.memory.Small() {
		return func() bool { return false }
	}
	return c.memory.Watch(func() { c.setWriteDeadline(time.Now()) })
}

func (c *call) renewWriteDeadline() { c.setWriteDeadline(time.Now().Add(c.api.WriteTimeout)) }

func (c *call) setWriteDeadline(t time.Time) {
	_ = http.NewResponseController(c.w).SetWriteDeadline(t) // on a broken connection, the write fails too
}
