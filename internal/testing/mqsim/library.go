package mqsim

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

//go:embed library/mqsim.c
var librarySource string

// compileLibrary returns the shared library's path. It compiles once for each
// version of the source, into the user's cache.
var compileLibrary = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	sum := sha256.Sum256([]byte(librarySource))
	path := filepath.Join(cache, "qbridge", "mqsim", fmt.Sprintf("libmqsim-%s-%x.so", runtime.GOARCH, sum[:6]))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	// Test binaries run side by side, so each compiles under a name of its own.
	draft := fmt.Sprintf("%s.%d", path, os.Getpid())
	words := append(strings.Fields(cmp.Or(os.Getenv("CC"), "cc")), "-O1", "-Wall", "-shared", "-fPIC", "-pthread", "-o", draft, "-x", "c", "-")
	compiler := exec.CommandContext(context.Background(), words[0], words[1:]...)
	compiler.Stdin = strings.NewReader(librarySource)
	if output, err := compiler.CombinedOutput(); err != nil {
		return "", fmt.Errorf("the simulated queue manager needs a C compiler: %w\n%s", err, output)
	}
	return path, os.Rename(draft, path)
})
