package plugins

// A memory is a guest's linear memory: address space reserved up to the limit, of which only what the guest touches is
// real. So growing copies nothing, and the total is known without asking Go's collector.
type memory struct {
	reserved []byte
	size     int
	// refused says that the guest asked for more than the limit during this call.
	refused bool
}

// Reallocate implements experimental.LinearMemory.
func (m *memory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.reserved)) {
		m.refused = true
		return nil
	}
	m.size = int(size)
	return m.reserved[:size:size]
}

// Free implements experimental.LinearMemory. It does nothing, since wazero does not call it on every path; the instance unreserves.
func (*memory) Free() {}

// view returns a part of the memory, or false if it is out of range.
func (m *memory) view(pointer, length uint32) ([]byte, bool) {
	end := uint64(pointer) + uint64(length)
	if end > uint64(m.size) {
		return nil, false
	}
	return m.reserved[pointer:end:end], true
}
