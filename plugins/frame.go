package plugins

import (
	"encoding/binary"
	"fmt"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/wire"
)

const (
	lengthBytes = 4
	// maxFrameHeader leaves room for the largest properties with every character escaped.
	maxFrameHeader = 1 << 20
)

// frameHead returns the part of m's frame that comes before the body.
func (in *instance) frameHead(m *core.Message) []byte {
	in.head = wire.AppendFrameHeader(binary.LittleEndian.AppendUint32(in.head[:0], 0), m)
	binary.LittleEndian.PutUint32(in.head, uint32(len(in.head)-lengthBytes))
	return in.head
}

// applyFrame returns m as a transform's frame changes it. Sizes are checked before anything is parsed or copied.
func applyFrame(m *core.Message, frame []byte) (*core.Message, error) {
	if len(frame) < lengthBytes {
		return nil, fmt.Errorf("a frame starts with a %d-byte header length, and this one has %d bytes", lengthBytes, len(frame))
	}
	length, rest := int64(binary.LittleEndian.Uint32(frame)), frame[lengthBytes:]
	switch body := int64(len(rest)) - length; {
	case body < 0:
		return nil, fmt.Errorf("the frame gives its header %d bytes, and only %d follow", length, len(rest))
	case length > maxFrameHeader:
		return nil, fmt.Errorf("the frame's header is %d bytes long and the limit is %d", length, maxFrameHeader)
	case body > core.MaxBodyBytes:
		return nil, fmt.Errorf("the body is %d bytes long and the limit is %d", body, core.MaxBodyBytes)
	}
	return wire.ApplyFrame(m, rest[:length], rest[length:])
}
