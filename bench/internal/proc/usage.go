package proc

import (
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"
)

const tick = 10 * time.Millisecond // of /proc/PID/stat

// OwnCPU is the processor time of one process.
func OwnCPU(pid int) (time.Duration, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	stat, err := process.Stat()
	return time.Duration(stat.UTime+stat.STime) * tick, err
}

// TreeCPU is the processor time of a process and its descendants, living or ended.
// Linux adds a child's time to its parent's account when the parent reaps it, as
// PostgreSQL does with every backend and autovacuum worker.
func TreeCPU(pid int) (time.Duration, error) {
	// A child that is reaped in the middle of a reading is counted twice or not
	// at all, so such a reading is taken again.
	for range 100 {
		before, err := reapedTicks(pid)
		if err != nil {
			return 0, err
		}
		total, err := readTree(pid)
		if err != nil {
			return 0, err
		}
		if after, err := reapedTicks(pid); err != nil || after == before {
			return total, err
		}
	}
	return 0, fmt.Errorf("the children of process %d end too often for their time to be read", pid)
}

func reapedTicks(pid int) (int, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	stat, err := process.Stat()
	return stat.CUTime + stat.CSTime, err
}

func readTree(pid int) (time.Duration, error) {
	stats, err := tree(pid)
	total := 0
	for _, stat := range stats {
		total += int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
	}
	return time.Duration(total) * tick, err
}

// tree describes a process and its living descendants.
func tree(pid int) ([]procfs.ProcStat, error) {
	processes, err := procfs.AllProcs()
	var stats []procfs.ProcStat
	children := map[int][]procfs.ProcStat{}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil { // else it has just ended
			if children[stat.PPID] = append(children[stat.PPID], stat); stat.PID == pid {
				stats = append(stats, stat)
			}
		}
	}
	for i := 0; i < len(stats); i++ {
		stats = append(stats, children[stats[i].PID]...)
	}
	return stats, err
}

// TreePrivateMemory is the resident bytes of a process and its descendants, without files or shared memory.
func TreePrivateMemory(pid int) (bytes float64, err error) {
	stats, err := tree(pid)
	for _, stat := range stats {
		if process, err := procfs.NewProc(stat.PID); err == nil {
			status, _ := process.NewStatus() // empty if it has just ended
			bytes += float64(status.RssAnon)
		}
	}
	return bytes, err
}

// Memory returns a process's resident bytes, now and at their peak.
func Memory(pid int) (now, peak float64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	status, err := process.NewStatus()
	return float64(status.VmRSS), float64(status.VmHWM), err
}

// WatchStolen returns a function that gives the share of processor time that a
// virtual machine's host has taken since, or 0 if that is not known.
func WatchStolen() func() float64 {
	read := func() float64 {
		fs, _ := procfs.NewDefaultFS()
		stat, _ := fs.Stat()
		return stat.CPUTotal.Steal
	}
	before, start := read(), time.Now()
	return func() float64 { return (read() - before) / time.Since(start).Seconds() / float64(runtime.NumCPU()) }
}
