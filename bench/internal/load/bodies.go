package load

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
)

// Every body carries the marker and then its sequence number in hexadecimal.
const (
	marker      = "~seq~"
	digits      = 16
	placeholder = marker + "0000000000000000"
)

// Bodies are used in turn, each with a new sequence number.
type Bodies [][]byte

// Small returns 256-byte texts of random letters.
func Small() Bodies {
	random := rand.New(rand.NewPCG(1, 2))
	bodies := make(Bodies, 1024)
	for i := range bodies {
		bodies[i] = []byte(placeholder)
		for len(bodies[i]) < 256 {
			bodies[i] = append(bodies[i], byte('a'+random.IntN(26)))
		}
	}
	return bodies
}

// GitHub returns the payloads in an index.json of @octokit/webhooks-examples.
func GitHub(path string) (Bodies, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var events []struct{ Examples []json.RawMessage }
	if err := json.Unmarshal(text, &events); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var bodies Bodies
	for _, event := range events {
		for _, example := range event.Examples {
			var compact bytes.Buffer
			if err := json.Compact(&compact, example); err != nil {
				return nil, err
			}
			bodies = append(bodies, append([]byte(`{"n":"`+placeholder+`",`), compact.Bytes()[1:]...))
		}
	}
	return bodies, nil
}

// Append appends the body that has a sequence number.
func (b Bodies) Append(to []byte, sequence int64) []byte {
	body := b[sequence%int64(len(b))]
	at := len(to) + bytes.Index(body, []byte(marker)) + len(marker)
	to = append(to, body...)
	var number [digits / 2]byte
	binary.BigEndian.PutUint64(number[:], uint64(sequence))
	hex.Encode(to[at:], number[:])
	return to
}

var regions = [...]string{"europe", "americas", "asia", "africa", "oceania"}

// PropertiesOf returns a message's three properties. The number differs in every message.
func PropertiesOf(sequence int64) (region string, order int64, rush bool) {
	return regions[sequence%int64(len(regions))], sequence, sequence%2 == 0
}

// Sequence finds the first sequence number in text.
func Sequence(text []byte) (int64, bool) {
	_, rest, _ := bytes.Cut(text, []byte(marker))
	if len(rest) < digits {
		return 0, false
	}
	var number [digits / 2]byte
	_, err := hex.Decode(number[:], rest[:digits])
	return int64(binary.BigEndian.Uint64(number[:])), err == nil
}
