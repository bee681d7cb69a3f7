package hosttest

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// From Linux's ext4.h.
const (
	ext4Shutdown   = 0x8004587d // EXT4_IOC_SHUTDOWN
	ext4NoLogFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
)

// Disk is an ext4 file system on a loop device, whose power can be cut.
type Disk struct {
	Dir string

	t     *testing.T
	image string
}

// NewDisk makes and mounts one. It takes only as much memory as is written to it.
func NewDisk(t *testing.T) *Disk {
	t.Helper()
	d := &Disk{Dir: t.TempDir(), t: t, image: filepath.Join(t.TempDir(), "disk")}
	run(t, "mkfs.ext4", "-q", "-E", "lazy_itable_init=1,lazy_journal_init=1", "-T", "largefile", d.image, "16G")
	d.mount()
	t.Cleanup(func() { run(t, "umount", "--lazy", d.Dir) })
	return d
}

func (d *Disk) mount() {
	d.t.Helper()
	// With so long between the journal's own commits, only a flush brings one.
	run(d.t, "mount", "-o", "loop,commit=600,noinit_itable", d.image, d.Dir)
}

// LosePower drops all that has not reached the device, and mounts the file system again.
// What uses it must have been killed.
func (d *Disk) LosePower() {
	d.t.Helper()
	run(d.t, "mountpoint", d.Dir) // or the file system below it would be shut down
	dir, err := os.Open(d.Dir)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(dir.Fd()), ext4Shutdown, ext4NoLogFlush)
		_ = dir.Close()
	}
	if err != nil {
		d.t.Fatalf("shut down the file system at %s: %v", d.Dir, err)
	}
	run(d.t, "umount", d.Dir)
	d.mount()
}
