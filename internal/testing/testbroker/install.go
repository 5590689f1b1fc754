package testbroker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// installation is an unpacked RabbitMQ and the Erlang that runs it.
type installation struct {
	scripts string // holds rabbitmq-server and rabbitmqctl
	erlang  string // Erlang's root directory
}

// install finds the release in the user's cache, or puts it there. Without conda-forge it settles for whichever
// release Debian has.
func install(release Release) (installation, error) {
	cache, unlock, err := lockCache("rabbitmq-" + string(release))
	if err != nil {
		return installation{}, err
	}
	defer unlock()

	dir := filepath.Join(cache, "rabbitmq-"+string(release))
	condaErr := fillOnce(dir, func() error {
		_, err := run(cache, "micromamba", "create", "-y", "-p", dir, "--override-channels", "-c", "conda-forge",
			"rabbitmq-server="+string(release))
		return err
	})
	if condaErr == nil {
		return installation{filepath.Join(dir, "lib/rabbitmq/sbin"), filepath.Join(dir, "lib/erlang")}, nil
	}
	_, unlockDebian, err := lockCache("rabbitmq-debian")
	if err != nil {
		return installation{}, err
	}
	defer unlockDebian()
	debian, debianErr := installDebian(filepath.Join(cache, "rabbitmq-debian"))
	if debianErr != nil {
		return installation{}, fmt.Errorf("from conda-forge: %w\nfrom Debian: %w", condaErr, debianErr)
	}
	return debian, nil
}

// installNATS finds the release's nats-server in the user's cache, or builds it there from its Go module.
func installNATS(release NATSRelease) (string, error) {
	name := "nats-" + string(release)
	cache, unlock, err := lockCache(name)
	if err != nil {
		return "", err
	}
	defer unlock()

	dir := filepath.Join(cache, name)
	return filepath.Join(dir, "nats-server"), fillOnce(dir, func() error {
		_, err := run(cache, "env", "GOBIN="+dir, "CGO_ENABLED=0", "go", "install", "github.com/nats-io/nats-server/v2@v"+string(release))
		return err
	})
}

// Cached returns the directory of that name in the user's cache. The first call makes it and has fill fill it, while
// other processes wait. The name must change with the contents.
func Cached(t TB, name string, fill func(dir string) error) string {
	t.Helper()
	cache, unlock, err := lockCache(name)
	must(t, err, "lock the cache")
	defer unlock()
	dir := filepath.Join(cache, name)
	must(t, fillOnce(dir, func() error {
		if err := os.Mkdir(dir, 0o750); err != nil {
			return err
		}
		return fill(dir)
	}), "install "+name)
	return dir
}

// lockCache returns the directory of installations, and keeps other processes from installing name until unlock.
func lockCache(name string) (cache string, unlock func(), err error) {
	cache, err = os.UserCacheDir()
	if err != nil {
		return "", nil, err
	}
	cache = filepath.Join(cache, "qbridge")
	if err := os.MkdirAll(cache, 0o750); err != nil {
		return "", nil, err
	}
	lock := flock.New(filepath.Join(cache, name+".lock"))
	return cache, func() { _ = lock.Unlock() }, lock.Lock()
}

// fillOnce has fill create dir, unless an earlier call has run to its end.
func fillOnce(dir string, fill func() error) error {
	unfinished := dir + ".unfinished"
	if exists(dir) && !exists(unfinished) {
		return nil
	}
	if err := errors.Join(os.WriteFile(unfinished, nil, 0o600), os.RemoveAll(dir)); err != nil {
		return err
	}
	if err := fill(); err != nil {
		return err
	}
	return os.Remove(unfinished)
}

// installDebian uses Debian's package where it is installed, and otherwise unpacks it into dir. Unpacking needs no
// root and starts no system service.
func installDebian(dir string) (installation, error) {
	const scripts, erlang = "/usr/lib/rabbitmq/bin", "/usr/lib/erlang"
	if exists(scripts) {
		return installation{scripts, erlang}, nil
	}
	if err := fillOnce(dir, func() error { return unpackDebian(dir) }); err != nil {
		return installation{}, err
	}
	found, _ := filepath.Glob(filepath.Join(dir, "usr/lib/rabbitmq/lib/rabbitmq_server-*/sbin"))
	switch {
	case len(found) == 0:
		return installation{}, fmt.Errorf("%s holds no RabbitMQ", dir)
	case exists(filepath.Join(dir, erlang, "bin/erl")):
		return installation{found[0], filepath.Join(dir, erlang)}, nil
	default:
		return installation{found[0], erlang}, nil
	}
}

func unpackDebian(dir string) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	// Stale lists may still do, and only root can refresh them.
	_, _ = run(dir, "apt-get", "update")
	plan, err := run(dir, "apt-get", "install", "--simulate", "--no-install-recommends", "rabbitmq-server")
	if err != nil {
		return err
	}
	download := []string{"apt-get", "download"}
	for line := range strings.Lines(plan) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "Inst" {
			download = append(download, words[1])
		}
	}
	if _, err := run(dir, download...); err != nil {
		return err
	}
	packages, _ := filepath.Glob(filepath.Join(dir, "*.deb"))
	for _, deb := range packages {
		if _, err := run(dir, "dpkg", "--extract", deb, dir); err != nil {
			return err
		}
		_ = os.Remove(deb)
	}
	return relocateErlang(dir)
}

// relocateErlang mends the start script, which names the directory that the package was meant for.
func relocateErlang(dir string) error {
	const root = "/usr/lib/erlang"
	script := filepath.Join(dir, root, "bin/erl")
	text, err := os.ReadFile(script)
	if errors.Is(err, os.ErrNotExist) {
		return nil // Erlang is installed already
	} else if err != nil {
		return err
	}
	return os.WriteFile(script, []byte(strings.ReplaceAll(string(text), root, filepath.Join(dir, root))), 0o600) // it keeps its mode
}

func run(dir string, argv ...string) (string, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", argv[0], err, out)
	}
	return string(out), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
