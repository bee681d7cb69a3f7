package meter

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
)

// A reader decodes the binary format. Its first error sticks and empties it, so callers check once, at the end.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
	r.rest = nil
}

func (r *reader) more() bool { return len(r.rest) > 0 }

func (r *reader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.rest)) {
		r.fail("it is cut short or damaged")
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

// leb returns the bytes of a LEB128 number of at most size bytes.
func (r *reader) leb(size int) []byte {
	for i, b := range r.rest[:min(size, len(r.rest))] {
		if b < 0x80 {
			return r.take(uint32(i + 1))
		}
	}
	r.fail("a number in it is cut short or too long")
	return nil
}

func (r *reader) u32() uint32 {
	n, _ := binary.Uvarint(r.leb(5))
	if n > math.MaxUint32 {
		r.fail("a number in it is too large")
		return 0
	}
	return uint32(n)
}

// count reads a vector's length. wazero allocates by such lengths, so one that the bytes left cannot hold is refused here.
func (r *reader) count() uint32 {
	n := r.u32()
	if uint64(n) > uint64(len(r.rest)) {
		r.fail("it is cut short or damaged")
		return 0
	}
	return n
}

func (r *reader) bytes() []byte { return r.take(r.u32()) }

// index reads an index into a space of n things. What the rewrite adds lies past n, out of the guest's reach.
func (r *reader) index(what string, n uint32) uint32 {
	i := r.u32()
	if i >= n {
		r.fail("it refers to %s %d, which does not exist", what, i)
		return 0
	}
	return i
}

const (
	typeI32     = 0x7f
	typeI64     = 0x7e
	typeFuncref = 0x70
	typeFunc    = 0x60
	typeEmpty   = 0x40
)

var typeNames = map[byte]string{
	typeI32: "i32", typeI64: "i64", 0x7d: "f32", 0x7c: "f64", 0x7b: "v128", typeFuncref: "funcref", 0x6f: "externref",
}

func (r *reader) valueType() byte {
	t := r.byte()
	if typeNames[t] == "" {
		r.unsupported(fmt.Sprintf("the type 0x%02x", t))
	}
	return t
}

func (r *reader) valueTypes() []byte {
	types := make([]byte, r.count())
	for i := range types {
		types[i] = r.valueType()
	}
	return types
}

func (r *reader) unsupported(what string) {
	r.fail("it uses %s, which is not part of WebAssembly 2.0; build it without that feature", what)
}

// Signature spells a function's type, as in "(i32, i32) -> i64".
func Signature(params, results []byte) string {
	list := func(types []byte) string {
		names := make([]string, len(types))
		for i, t := range types {
			names[i] = typeNames[t]
		}
		return strings.Join(names, ", ")
	}
	if len(results) == 0 {
		return "(" + list(params) + ")"
	}
	return "(" + list(params) + ") -> " + list(results)
}

func appendU32(out []byte, n uint32) []byte { return binary.AppendUvarint(out, uint64(n)) }

// appendSigned appends n, which is below 2^34, as a signed LEB128 of five bytes, so that it can be overwritten in place.
func appendSigned(out []byte, n uint64) []byte {
	return append(out, byte(n)|0x80, byte(n>>7)|0x80, byte(n>>14)|0x80, byte(n>>21)|0x80, byte(n>>28)&0x3f)
}

func appendBytes[T string | []byte](out []byte, b T) []byte {
	return append(appendU32(out, uint32(len(b))), b...)
}

// A vector collects a section's entries.
type vector struct {
	n    uint32
	data []byte
}

func (v *vector) add(entry []byte) {
	v.n++
	v.data = append(v.data, entry...)
}

func (v *vector) encode() []byte { return append(appendU32(nil, v.n), v.data...) }
