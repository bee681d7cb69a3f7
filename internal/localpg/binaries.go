//go:build unix

package localpg

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

const (
	oldestMajor   = 15
	downloadMajor = 18
)

// installPatterns are where packages put PostgreSQL without adding it to PATH.
var installPatterns = []string{
	"/usr/lib/postgresql/*/bin",                          // Debian, Ubuntu
	"/usr/pgsql-*/bin",                                   // Red Hat
	"/usr/libexec/postgresql*",                           // Alpine
	"/opt/homebrew/opt/postgresql*/bin",                  // Homebrew
	"/usr/local/opt/postgresql*/bin",                     // Homebrew on Intel
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",     // Homebrew on Linux
	"/Applications/Postgres.app/Contents/Versions/*/bin", // Postgres.app
}

// downloads are the builds whose checksums embedded-postgres pins.
var downloads = map[int]embedded.PostgresVersion{15: embedded.V15, 16: embedded.V16, 17: embedded.V17, 18: embedded.V18}

// finder locates PostgreSQL's programs.
type finder struct {
	owner       owner
	candidates  []string
	downloader  embedded.BinaryProvider // nil when only the candidates will do
	sharedCache string                  // set if the download must be opened to another user
}

func newFinder(binDir string, o owner) finder {
	if binDir != "" {
		return finder{owner: o, candidates: []string{binDir}}
	}
	f := finder{owner: o}
	if !o.isCaller() {
		// Root's own cache is out of the owner's reach.
		f.sharedCache = "/var/cache/postern"
	}
	f.downloader = embedded.DownloadProvider{CacheDir: f.sharedCache}
	if path, err := exec.LookPath("postgres"); err == nil {
		if path, err := filepath.EvalSymlinks(path); err == nil {
			f.candidates = append(f.candidates, filepath.Dir(path))
		}
	}
	for _, pattern := range installPatterns {
		dirs, _ := filepath.Glob(pattern)
		f.candidates = append(f.candidates, dirs...)
	}
	return f
}

// programs is a directory of PostgreSQL's programs. Until release is called, a downloaded
// one is not pruned from its cache.
type programs struct {
	dir     string
	release func() error // nil for an installed one
}

// find returns the given major version's programs or, given 0, the newest version installed.
func (f finder) find(ctx context.Context, major int) (programs, error) {
	best, bestMajor := "", oldestMajor-1
	var broken error
	for _, dir := range f.candidates {
		found, err := f.majorIn(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			broken = errors.Join(broken, err)
		}
		if found > bestMajor && (major == 0 || found == major) {
			best, bestMajor = dir, found
		}
	}
	if best != "" {
		return programs{dir: best}, nil
	}

	missing := fmt.Sprintf("found no PostgreSQL %d or later", oldestMajor)
	apt, wanted := "postgresql", downloadMajor
	if major != 0 {
		missing = fmt.Sprintf("the data directory, which is unchanged, needs PostgreSQL %d, and that version was not found", major)
		apt, wanted = fmt.Sprintf("postgresql-%d", major), major
	}
	if f.downloader == nil {
		return programs{}, errors.Join(fmt.Errorf("%s in %s (user %d must be able to run it)", missing, f.candidates[0], f.owner.uid), broken)
	}
	downloaded, err := f.download(ctx, wanted)
	if err != nil {
		err = errors.Join(fmt.Errorf("%s: install it with `sudo apt install %s` or `brew install postgresql@%d`, or pass --database-url (could not download it: %w)",
			missing, apt, wanted, err), broken)
	}
	return downloaded, err
}

var versionOutput = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// majorIn returns the version of the server in dir. If the owner cannot run it, the error
// quotes what it printed, which is where the loader names a missing library.
func (f finder) majorIn(dir string) (int, error) {
	program := filepath.Join(dir, "postgres")
	output, err := f.owner.command(program, "--version").CombinedOutput()
	match := versionOutput.FindSubmatch(output)
	if match == nil {
		return 0, fmt.Errorf("%s does not run on this machine: %w: %.500s", program, cmp.Or(err, errors.New("it gave no version")), bytes.TrimSpace(output))
	}
	return strconv.Atoi(string(match[1]))
}

func (f finder) download(ctx context.Context, major int) (programs, error) {
	version, ok := downloads[major]
	if !ok {
		return programs{}, fmt.Errorf("no build of version %d is known", major)
	}
	slog.Info("PostgreSQL is not installed; using a cached build or downloading one", "version", version)
	installation, err := f.downloader.Acquire(ctx, embedded.BinaryRequest{Version: version, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH})
	if err != nil {
		return programs{}, err
	}
	dir := filepath.Join(installation.Dir, "bin")
	if err := f.prepareDownload(dir, major); err != nil {
		return programs{}, errors.Join(err, installation.Release())
	}
	return programs{dir, installation.Release}, nil
}

// prepareDownload makes sure that the owner can run the given major version from dir.
func (f finder) prepareDownload(dir string, major int) error {
	if f.sharedCache != "" {
		if err := shareTree(f.sharedCache); err != nil {
			return err
		}
	}
	found, err := f.majorIn(dir)
	if err == nil && found != major {
		return fmt.Errorf("the build in %s is PostgreSQL %d, not %d", dir, found, major)
	}
	return err
}

// shareTree lets everyone read and run what is under root.
func shareTree(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		return os.Chmod(path, 0o755)
	})
}
