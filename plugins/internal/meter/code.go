package meter

import "fmt"

// Fuel is paid in advance: at a function's entry for its instructions outside loops, and at a loop's head for that
// loop's own. Branches can only make the real work less.
const (
	// callFuel is the price of a call. It covers a callee that is this short and has no loops or calls, which then needs no check.
	callFuel = 48
	// growFuel is the price of memory.grow and table.grow, which leave compiled code.
	growFuel = 200
)

// frameBytes estimates a function's stack frame. Counting instructions allows for spilled values, and also bounds the
// prepaid work that a deep stack can do while it unwinds.
func frameBytes(locals, instructions uint64) uint64 { return 64 + 16*locals + instructions }

// A region is a function or a loop, with the fuel that one pass through it costs.
type region struct {
	fuel  uint64
	depth int // blocks open around its instructions
	price int // where in the output its price is written
}

// A function is one body being rewritten.
type function struct {
	*rewriter
	r       *reader
	out     []byte
	own     uint32 // the guest's parameters and locals; the two added ones follow
	depth   int
	regions []region
	calls   bool
	loops   bool
}

func (f *function) stackLocal() uint32  { return f.own }
func (f *function) lengthLocal() uint32 { return f.own + 1 }

func (w *rewriter) codeEntry(section *reader, index uint32) []byte {
	r := &reader{rest: section.bytes()}
	var declarations vector
	locals := uint64(w.functions[index].params)
	for range r.count() {
		n := r.u32()
		locals += uint64(n)
		declarations.add(append(appendU32(nil, n), r.valueType()))
	}
	declarations.add([]byte{2, typeI32})
	if w.locals += locals; locals > maxLocals || w.locals > maxLocalsInTotal {
		r.fail("it has too many locals; the limits are %d in a function and %d in all", maxLocals, maxLocalsInTotal)
	}

	f := &function{rewriter: w, r: r, own: uint32(locals), depth: 1, regions: []region{{}}}
	f.out = make([]byte, 0, len(r.rest)*3/2)
	var instructions uint64
	for ; f.depth > 0 && r.err == nil; instructions++ {
		f.instruction()
	}
	if r.more() {
		r.fail("it has code after its end")
	}
	if r.err != nil {
		section.fail("function %d: %w", index, r.err)
		return nil
	}

	body, fuel, frame := f.out, f.regions[0].fuel, frameBytes(locals, instructions)
	f.out = declarations.encode()
	if f.calls {
		// The depth lives in a local and is published before each call, so that no way out of the function has to restore it.
		f.emit(opGlobalGet, f.stackGlobal())
		f.out = append(appendSigned(append(f.out, opI32Const), frame), opI32Add)
		f.emit(opLocalSet, f.stackLocal())
	}
	if f.calls || f.loops || fuel+locals > callFuel {
		f.charge(fuel + frame)
	}
	return appendBytes(nil, append(f.out, body...))
}

func (f *function) emit(op byte, immediate uint32) { f.out = appendU32(append(f.out, op), immediate) }

func (f *function) spend(fuel uint64) { f.regions[len(f.regions)-1].fuel += fuel }

// charge emits a payment of fuel, and returns where the amount is written.
func (f *function) charge(fuel uint64) int {
	f.emit(opGlobalGet, f.fuelGlobal())
	f.out = append(f.out, opI64Const)
	at := len(f.out)
	f.out = appendSigned(f.out, fuel)
	f.pay()
	return at
}

// chargeLength emits a payment for a bulk instruction, whose length is on top of the stack: a unit for 2^shift of it.
func (f *function) chargeLength(shift byte) {
	f.emit(opLocalTee, f.lengthLocal())
	f.emit(opGlobalGet, f.fuelGlobal())
	f.emit(opLocalGet, f.lengthLocal())
	f.out = append(f.out, opI32Const, shift, opI32ShrU, opI64ExtendU)
	f.pay()
}

// pay takes the fuel left and a price from the stack, and ticks if there was not enough.
func (f *function) pay() {
	f.out = append(f.out, opI64Sub)
	f.emit(opGlobalSet, f.fuelGlobal())
	f.emit(opGlobalGet, f.fuelGlobal())
	f.out = append(f.out, opI64Const, 0, opI64LtS, opIf, typeEmpty)
	f.emit(opGlobalGet, f.stackGlobal())
	f.emit(opCall, f.tickFunction())
	f.emit(opGlobalSet, f.fuelGlobal())
	f.out = append(f.out, opEnd)
}

func (f *function) beforeCall() {
	f.calls = true
	f.spend(callFuel)
	f.emit(opLocalGet, f.stackLocal())
	f.emit(opGlobalSet, f.stackGlobal())
}

// instruction rewrites one instruction. Opcodes and indices are written in their shortest form, never copied: wazero
// reads some padded forms differently from the specification, and must see the instructions that were metered.
func (f *function) instruction() {
	r := f.r
	f.spend(1)
	switch op := r.byte(); {
	case op == opBlock, op == opIf:
		f.open(op)
	case op == opLoop:
		f.open(op)
		f.loops = true
		f.regions = append(f.regions, region{depth: f.depth, price: f.charge(0)})
	case op == opEnd:
		if last := f.regions[len(f.regions)-1]; last.depth == f.depth {
			appendSigned(f.out[:last.price], last.fuel)
			f.regions = f.regions[:len(f.regions)-1]
		}
		f.depth--
		f.out = append(f.out, op)
	case op == opBr, op == opBrIf, op == opTableGet, op == opTableSet:
		f.emit(op, r.u32())
	case op == opBrTable:
		n := r.count()
		f.emit(op, n)
		for range n + 1 {
			f.out = appendU32(f.out, r.u32())
		}
	case op == opCall:
		f.beforeCall()
		f.emit(op, f.functionIndex(r))
	case op == opCallIndirect:
		f.beforeCall()
		f.emit(op, r.index("type", uint32(len(f.types))))
		f.out = appendU32(f.out, r.u32())
	case op == opSelectTyped:
		if r.u32() != 1 {
			r.fail("a select does not name exactly one type")
		}
		f.out = append(f.out, op, 1, r.valueType())
	case op >= opLocalGet && op <= opLocalTee:
		f.emit(op, r.index("local", f.own))
	case op == opGlobalGet, op == opGlobalSet:
		f.emit(op, r.index("global", f.globals))
	case op >= opFirstLoad && op <= opLastStore:
		f.out = append(f.out, op)
		f.address()
	case op == opMemorySize:
		f.emit(op, r.index("memory", 1))
	case op == opMemoryGrow:
		f.spend(growFuel)
		f.emit(op, r.index("memory", 1))
	case op >= opI32Const && op <= opF64Const:
		f.out = append(append(f.out, op), literal(op, r)...)
	case op == opRefNull:
		f.out = append(f.out, op, r.valueType())
	case op == opRefFunc:
		f.emit(opGlobalGet, f.reference(f.functionIndex(r)))
	case op == opBulk:
		f.bulk()
	case op == opVector:
		f.vector()
	case op == opUnreachable, op == opNop, op == opElse, op == opReturn, op == opDrop, op == opSelect, op == opRefIsNull,
		op >= opFirstNumeric && op <= opLastNumeric:
		f.out = append(f.out, op)
	default:
		r.unsupported(feature(op))
	}
}

func (f *function) open(op byte) {
	f.depth++
	f.out = append(f.out, op)
	switch r := f.r; {
	case r.more() && r.rest[0] == typeEmpty:
		f.out = append(f.out, r.byte())
	case r.more() && r.rest[0]&0xc0 == 0x40: // a negative number of one byte
		f.out = append(f.out, r.valueType())
	default:
		f.out = appendSigned(f.out, uint64(r.index("type", uint32(len(f.types)))))
	}
}

// address copies the alignment and offset of a load or store.
func (f *function) address() {
	const namesMemory = 1 << 6
	align := f.r.u32()
	if align >= namesMemory {
		f.r.unsupported("multiple memories")
	}
	f.out = appendU32(appendU32(f.out, align), f.r.u32())
}

// reference returns a global that holds a reference to a function. It stands in for ref.func, at which wazero allocates
// each time and frees nothing.
func (w *rewriter) reference(function uint32) uint32 {
	global, ok := w.references[function]
	if !ok {
		globals := &w.vectors[sectionGlobal]
		global = globals.n
		globals.add(append(appendU32([]byte{typeFuncref, 0, opRefFunc}, function), opEnd))
		w.references[function] = global
	}
	return global
}

func (f *function) bulk() {
	r := f.r
	op := r.u32()
	switch op {
	case bulkMemoryInit, bulkMemoryCopy, bulkMemoryFill:
		f.chargeLength(2)
	case bulkTableInit, bulkTableCopy, bulkTableFill:
		f.chargeLength(0)
	case bulkTableGrow:
		f.spend(growFuel)
	}
	f.emit(opBulk, op)
	switch op {
	case bulkMemoryInit:
		f.out = appendU32(appendU32(f.out, r.u32()), r.index("memory", 1))
	case bulkMemoryCopy:
		f.out = appendU32(appendU32(f.out, r.index("memory", 1)), r.index("memory", 1))
	case bulkMemoryFill:
		f.out = appendU32(f.out, r.index("memory", 1))
	case bulkTableInit, bulkTableCopy:
		f.out = appendU32(appendU32(f.out, r.u32()), r.u32())
	case bulkDataDrop, bulkElemDrop, bulkTableGrow, bulkTableSize, bulkTableFill:
		f.out = appendU32(f.out, r.u32())
	default:
		if op > bulkTableFill {
			r.unsupported(fmt.Sprintf("instruction 0xfc %d", op))
		}
	}
}

func (f *function) vector() {
	op := f.r.u32()
	f.emit(opVector, op)
	switch {
	case op <= vectorStore, op == vectorLoad32Zero, op == vectorLoad64Zero:
		f.address()
	case op == vectorConst, op == vectorShuffle:
		f.out = append(f.out, f.r.take(16)...)
	case op >= vectorFirstLane && op <= vectorLastLane:
		f.out = append(f.out, f.r.byte())
	case op >= vectorFirstMemoryLane && op <= vectorLastMemoryLane:
		f.address()
		f.out = append(f.out, f.r.byte())
	case op > vectorLast:
		f.r.unsupported("relaxed SIMD")
	}
}
