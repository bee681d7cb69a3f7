//go:build unix

package localpg

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// owner is the user that PostgreSQL runs as: the caller, unless that is root,
// which PostgreSQL refuses.
type owner struct{ uid, gid int }

func ownerOf(cluster string) (owner, error) {
	self := owner{os.Geteuid(), os.Getegid()}
	if info, err := os.Stat(cluster); err == nil {
		existing := fileOwner(info)
		if self.uid != 0 && existing.uid != self.uid {
			return owner{}, fmt.Errorf("%s belongs to user %d: run postern as that user, or choose another --data-dir", cluster, existing.uid)
		}
		if self.uid == 0 && existing.uid != 0 {
			return existing, nil
		}
	}
	if self.uid != 0 {
		return self, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		if account, err := user.Lookup(name); err == nil {
			uid, uidErr := strconv.Atoi(account.Uid)
			gid, gidErr := strconv.Atoi(account.Gid)
			return owner{uid, gid}, errors.Join(uidErr, gidErr)
		}
	}
	return owner{}, errors.New("PostgreSQL does not run as root, and there is no user named postgres or nobody: add one, or run postern as an ordinary user")
}

func fileOwner(info fs.FileInfo) owner {
	stat := info.Sys().(*syscall.Stat_t)
	return owner{int(stat.Uid), int(stat.Gid)}
}

func (o owner) isCaller() bool { return o.uid == os.Geteuid() }

// canReach reports whether the owner may enter dir and every directory above it.
func (o owner) canReach(dir string) bool {
	if o.isCaller() {
		return true
	}
	info, err := os.Stat(dir)
	if err != nil {
		return false
	}
	search := fs.FileMode(0o001)
	if holder := fileOwner(info); holder.uid == o.uid {
		search = 0o100
	} else if holder.gid == o.gid {
		search = 0o010
	}
	return info.Mode()&search != 0 && (dir == "/" || o.canReach(filepath.Dir(dir)))
}

// adopt gives a cluster the owner and mode that PostgreSQL insists on, which a
// new directory or a restored copy lacks.
func (o owner) adopt(cluster string) error {
	root, err := os.OpenRoot(cluster)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := root.Chmod(".", 0o700); err != nil {
		return err
	}
	info, err := root.Stat(".")
	if err != nil || fileOwner(info).uid == o.uid {
		return err
	}
	err = fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		return root.Lchown(path, o.uid, o.gid)
	})
	if err != nil {
		return err
	}
	// Last, so that an interrupted walk is done again.
	return root.Lchown(".", o.uid, o.gid)
}

// makePrivateDir makes sure that dir exists and that only the owner can enter it.
func (o owner) makePrivateDir(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		return os.Lchown(dir, o.uid, o.gid)
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || fileOwner(info).uid != o.uid || info.Mode().Perm() != 0o700 {
		return fmt.Errorf("%s, the place for the private PostgreSQL's socket, is not a private directory of user %d: remove it", dir, o.uid)
	}
	return nil
}

// command runs program as the owner, in a session of its own, and without the
// PG* variables that the user has set for other databases.
func (o owner) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if !o.isCaller() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(o.uid), Gid: uint32(o.gid)}
	}
	return cmd
}

// clusterCommand runs program on the cluster, which it inherits as descriptor 3.
func (o owner) clusterCommand(program string, cluster *os.File, args ...string) (*exec.Cmd, error) {
	path := cluster.Name()
	if !o.canReach(path) {
		// The descriptor leads to the cluster without opening up, say, /root.
		if _, err := os.Stat("/proc/self/fd"); err != nil {
			return nil, fmt.Errorf("PostgreSQL runs as user %d, who cannot reach %s: choose a --data-dir such as %s", o.uid, filepath.Dir(path), DefaultDataDir())
		}
		path = "/proc/self/fd/3"
	}
	cmd := o.command(program, append([]string{"-D", path}, args...)...)
	cmd.ExtraFiles = []*os.File{cluster}
	return cmd, nil
}
