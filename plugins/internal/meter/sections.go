package meter

import "fmt"

const (
	kindFunction = iota
	kindTable
	kindMemory
	kindGlobal
)

var kindNames = map[byte]string{kindTable: "table", kindMemory: "memory", kindGlobal: "global"}

// section rewrites one of the guest's sections. They come in the order of sectionOrder.
func (w *rewriter) section(id byte, r *reader) {
	switch id {
	case sectionStart:
		w.sections[id] = appendU32(nil, w.functionIndex(r))
		return
	case sectionDataCount:
		w.sections[id] = appendU32(nil, r.u32())
		return
	}

	n := r.count()
	switch {
	case id == sectionMemory && n > 1:
		r.unsupported("multiple memories")
	case id == sectionTable && n > maxTables:
		r.fail("it has %d tables, and the limit is %d", n, maxTables)
	case id == sectionGlobal && n > maxGlobals:
		r.fail("it has %d globals, and the limit is %d", n, maxGlobals)
	case id == sectionCode && int(n) != len(w.functions)-len(w.Imports):
		r.fail("it declares %d functions and has code for %d", len(w.functions)-len(w.Imports), n)
	}
	for i := uint32(0); i < n && r.err == nil; i++ {
		from := r.rest
		var entry []byte // stays nil for an entry that is only looked at
		switch id {
		case sectionType:
			w.typeEntry(r)
		case sectionImport:
			w.importEntry(r)
		case sectionFunction:
			w.functions = append(w.functions, w.typeOf(r))
		case sectionTable:
			entry = w.tableEntry(r, maxTableGrowth/n)
		case sectionMemory:
			w.MemoryPages, _ = limits(r)
		case sectionGlobal:
			entry = w.constant([]byte{r.valueType(), r.byte()}, r)
			w.globals++
		case sectionExport:
			entry = w.exportEntry(r)
		case sectionElement:
			entry = w.elementEntry(r)
		case sectionCode:
			entry = w.codeEntry(r, w.tickFunction()+i)
		case sectionData:
			w.dataEntry(r)
		}
		if entry == nil {
			entry = from[:len(from)-len(r.rest)]
		}
		w.vectors[id].add(entry)
	}
}

func (w *rewriter) typeEntry(r *reader) {
	if r.byte() != typeFunc {
		r.unsupported("garbage-collected types")
	}
	params, results := r.valueTypes(), r.valueTypes()
	if max(len(params), len(results)) > maxParams {
		r.fail("a function type has more than %d parameters or results", maxParams)
	}
	w.types = append(w.types, functionType{uint32(len(params)), Signature(params, results)})
}

func (w *rewriter) typeOf(r *reader) functionType {
	i := r.index("type", uint32(len(w.types)))
	if r.err != nil {
		return functionType{}
	}
	return w.types[i]
}

func (w *rewriter) importEntry(r *reader) {
	module, name := string(r.bytes()), string(r.bytes())
	if r.byte() != kindFunction {
		r.fail("it imports %.100q, which is not a function; a plugin defines its own memory, tables and globals", module+"."+name)
	}
	t := w.typeOf(r)
	w.functions = append(w.functions, t)
	w.Imports = append(w.Imports, Import{module, name, t.signature})
}

func limits(r *reader) (least, most uint32) {
	switch r.byte() {
	case 0:
		return r.u32(), 1<<32 - 1
	case 1:
		return r.u32(), r.u32()
	default:
		r.unsupported("shared or 64-bit memory")
		return 0, 0
	}
}

func (w *rewriter) tableEntry(r *reader, growth uint32) []byte {
	const entryBytes = 8
	t := r.valueType()
	least, most := limits(r)
	if w.TableBytes/entryBytes+int64(least) > maxTableEntries {
		r.fail("its tables start with more than %d entries", maxTableEntries)
	}
	most = min(most, least+growth)
	w.TableBytes += int64(most) * entryBytes
	return appendU32(appendU32([]byte{t, 1}, least), most)
}

func (w *rewriter) exportEntry(r *reader) []byte {
	name, kind := string(r.bytes()), r.byte()
	if name == StackGlobal {
		r.fail("it exports %q, a name that the gateway reserves", name)
	}
	var index uint32
	w.Exports[name] = kindNames[kind]
	switch kind {
	case kindFunction:
		if index = r.index("function", uint32(len(w.functions))); r.err == nil {
			w.Exports[name] = w.functions[index].signature
		}
		index = w.moved(index)
	case kindGlobal:
		index = r.index("global", w.globals)
	default:
		index = r.u32()
	}
	return appendU32(append(appendBytes(nil, name), kind), index)
}

func (w *rewriter) elementEntry(r *reader) []byte {
	const inactive, explicit, expressions = 1, 2, 4
	flags := r.u32()
	if flags > inactive|explicit|expressions {
		r.fail("an element segment is of the unknown kind %d", flags)
	}
	out := appendU32(nil, flags)
	if flags&(inactive|explicit) == explicit {
		out = appendU32(out, r.u32())
	}
	if flags&inactive == 0 {
		out = w.constant(out, r)
	}
	switch {
	case flags&(inactive|explicit) == 0:
	case flags&expressions != 0:
		out = append(out, r.valueType())
	default:
		out = append(out, r.byte())
	}
	n := r.count()
	w.elements += int64(n)
	out = appendU32(out, n)
	for range n {
		if flags&expressions != 0 {
			out = w.constant(out, r)
		} else {
			out = appendU32(out, w.functionIndex(r))
		}
	}
	return out
}

func (w *rewriter) dataEntry(r *reader) {
	const active, passive, activeInMemory = 0, 1, 2
	switch kind := r.u32(); kind {
	case passive:
	case activeInMemory:
		r.index("memory", 1)
		fallthrough
	case active:
		w.constant(nil, r)
	default:
		r.fail("a data segment is of the unknown kind %d", kind)
	}
	r.bytes()
}

// constant copies a constant expression. global.get is not among them: it could name only an imported global.
func (w *rewriter) constant(out []byte, r *reader) []byte {
	op := r.byte()
	out = append(out, op)
	switch op {
	case opI32Const, opI64Const, opF32Const, opF64Const:
		out = append(out, literal(op, r)...)
	case opRefNull:
		out = append(out, r.valueType())
	case opRefFunc:
		out = appendU32(out, w.functionIndex(r))
	case opVector:
		if r.u32() != vectorConst {
			r.fail("a constant expression is not constant")
		}
		out = append(append(out, vectorConst), r.take(16)...)
	default:
		r.unsupported(fmt.Sprintf("instruction 0x%02x in a constant expression", op))
	}
	if r.byte() != opEnd {
		r.unsupported("extended constant expressions")
	}
	return append(out, opEnd)
}
