// Package meter rewrites a WebAssembly 2.0 module so that the host can always stop it.
//
// Compiled guest code cannot be interrupted, not even by Go's garbage collector. The rewritten module therefore counts
// fuel, and calls the imported tick function whenever it runs out. Fuel is no quota: it only guarantees that the host gets
// to look at the clock every so often. The module also keeps an estimate of its call stack, and its tables get a maximum.
//
// Every index in the guest's code is checked against the module as it came, so the guest cannot name what is added.
package meter

import (
	"bytes"
	"errors"
	"fmt"
)

const (
	// TickModule and TickName name the added import, (stack i32) -> i64. It is given the bytes of stack in use and
	// returns new fuel. A unit of fuel is about one instruction, and buys at most one byte of stack.
	TickModule = "postern_meter"
	TickName   = "tick"
	// StackGlobal names the added export that the host must set to 0 before each call.
	StackGlobal = "postern_meter_stack"
)

// Limits on what a few bytes of module can make the compiler or an instance allocate.
const (
	maxTableEntries  = 1 << 20
	maxTableGrowth   = 1 << 16
	maxTables        = 100
	maxGlobals       = 10_000
	maxParams        = 1_000
	maxLocals        = 50_000
	maxLocalsInTotal = 1 << 24
)

// A Module is a rewritten module and what it declared before the rewrite.
type Module struct {
	Binary  []byte
	Imports []Import
	// Exports maps each exported name to a function's [Signature], or to "memory", "table" or "global".
	Exports map[string]string
	// MemoryPages is the size of the memory at the start.
	MemoryPages uint32
	// TableBytes is the most that an instance's tables and function references can take.
	TableBytes int64
	// Go says that Go's linker made the module.
	Go bool
}

// An Import is an imported function. Modules that import anything else are refused.
type Import struct{ Module, Name, Signature string }

const (
	sectionCustom = iota
	sectionType
	sectionImport
	sectionFunction
	sectionTable
	sectionMemory
	sectionGlobal
	sectionExport
	sectionStart
	sectionElement
	sectionCode
	sectionData
	sectionDataCount
	sectionTag
)

var sectionOrder = []byte{
	sectionType, sectionImport, sectionFunction, sectionTable, sectionMemory, sectionGlobal, sectionExport,
	sectionStart, sectionElement, sectionDataCount, sectionCode, sectionData,
}

const preamble = "\x00asm\x01\x00\x00\x00"

type functionType struct {
	params    uint32
	signature string
}

type rewriter struct {
	Module
	types     []functionType
	functions []functionType // imported ones first
	globals   uint32         // the guest's own; the added ones follow
	locals    uint64
	elements  int64
	// references maps the function of each ref.func instruction to the added global that holds it.
	references map[uint32]uint32
	// vectors are the sections that gain entries; sections are the rest.
	vectors  [sectionTag]vector
	sections [sectionTag][]byte
}

// Rewrite returns the metered form of a module. It checks only what the rewrite relies on; the result still needs validating.
func Rewrite(module []byte) (*Module, error) {
	switch {
	case !bytes.HasPrefix(module, []byte(preamble[:4])):
		return nil, errors.New(`it does not start with "\0asm"; send the compiled .wasm file unchanged (curl needs --data-binary, not -d)`)
	case len(module) >= len(preamble) && !bytes.HasPrefix(module, []byte(preamble)):
		return nil, errors.New("it is a component or of an unknown version; build a core module, for wasip1 and not wasip2")
	}
	r := &reader{rest: module}
	r.take(uint32(len(preamble)))
	w := &rewriter{Module: Module{Exports: map[string]string{}}, references: map[uint32]uint32{}}

	var names []byte
	var found [sectionTag]*reader
	for next := sectionOrder; r.more(); {
		id, section := r.byte(), &reader{rest: r.bytes()}
		switch at := bytes.IndexByte(next, id); {
		case id == sectionCustom:
			// Other custom sections describe code offsets that no longer hold.
			switch string(section.bytes()) {
			case "name":
				names = section.rest
			case "go:buildid":
				w.Go = true
			}
		case id == sectionTag:
			r.unsupported("exception handling")
		case at < 0:
			r.fail("section %d is unknown, repeated or out of order", id)
		default:
			found[id], next = section, next[at+1:]
		}
	}
	if r.err != nil {
		return nil, r.err
	}

	for _, id := range sectionOrder {
		if section := found[id]; section != nil {
			w.section(id, section)
			if section.more() {
				section.fail("section %d is longer than its contents", id)
			}
			if section.err != nil {
				return nil, section.err
			}
		}
		w.extend(id)
	}
	if w.elements > maxTableEntries {
		return nil, fmt.Errorf("its element segments have %d entries, and the limit is %d", w.elements, maxTableEntries)
	}
	const referenceBytes = 56 // what wazero keeps for each function reference that it makes
	w.TableBytes += (w.elements + int64(len(w.references))) * referenceBytes
	w.Binary = w.encode(names, len(module))
	return &w.Module, nil
}

// extend adds the meter's own entries to a section, after the guest's.
func (w *rewriter) extend(id byte) {
	v := &w.vectors[id]
	switch id {
	case sectionType:
		v.add([]byte{typeFunc, 1, typeI32, 1, typeI64})
	case sectionImport:
		v.add(appendU32(append(appendBytes(appendBytes(nil, TickModule), TickName), kindFunction), uint32(len(w.types))))
	case sectionGlobal:
		v.add([]byte{typeI64, 1, opI64Const, 0, opEnd})
		v.add([]byte{typeI32, 1, opI32Const, 0, opEnd})
	case sectionExport:
		v.add(appendU32(append(appendBytes(nil, StackGlobal), kindGlobal), w.stackGlobal()))
	}
}

func (w *rewriter) tickFunction() uint32 { return uint32(len(w.Imports)) }
func (w *rewriter) fuelGlobal() uint32   { return w.globals }
func (w *rewriter) stackGlobal() uint32  { return w.globals + 1 }

// moved returns a function's index once tick has been put after the guest's imports.
func (w *rewriter) moved(function uint32) uint32 {
	if function >= w.tickFunction() {
		return function + 1
	}
	return function
}

func (w *rewriter) functionIndex(r *reader) uint32 {
	return w.moved(r.index("function", uint32(len(w.functions))))
}

func (w *rewriter) encode(names []byte, sizeHint int) []byte {
	out := append(make([]byte, 0, sizeHint+sizeHint/4), preamble...)
	for _, id := range sectionOrder {
		if v := &w.vectors[id]; v.n > 0 {
			out = appendBytes(append(out, id), v.encode())
		} else if w.sections[id] != nil {
			out = appendBytes(append(out, id), w.sections[id])
		}
	}
	if section := w.functionNames(names); section != nil {
		out = appendBytes(append(out, sectionCustom), section)
	}
	return out
}

// functionNames keeps the part of the name section that makes a trap readable. A damaged one is dropped, as the format asks.
func (w *rewriter) functionNames(section []byte) []byte {
	const subsectionFunctions = 1
	for r := (&reader{rest: section}); r.more(); {
		id, sub := r.byte(), &reader{rest: r.bytes()}
		if id != subsectionFunctions {
			continue
		}
		var names vector
		for range sub.count() {
			names.add(appendBytes(appendU32(nil, w.functionIndex(sub)), bytes.ToValidUTF8(sub.bytes(), nil)))
		}
		if sub.err == nil {
			return appendBytes(append(appendBytes(nil, "name"), subsectionFunctions), names.encode())
		}
	}
	return nil
}
