package integration

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/kinds"
)

// folder is a directory outside the checkout. Its methods fail the test on any error.
type folder struct {
	t   *testing.T
	dir string
}

func newFolder(t *testing.T) folder { return folder{t, t.TempDir()} }

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) try(command ...string) (string, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = f.dir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// run fails unless the command succeeds, and returns all that it printed.
func (f folder) run(command ...string) string {
	f.t.Helper()
	out, err := f.try(command...)
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, out)
	}
	return out
}

func (f folder) read(name string) string {
	f.t.Helper()
	text, err := os.ReadFile(f.path(name))
	noError(f.t, err)
	return string(text)
}

func (f folder) want(text string, fragments ...string) {
	f.t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			f.t.Errorf("%q is not in:\n%s", fragment, text)
		}
	}
}

func (f folder) isStatic(name string) bool {
	f.t.Helper()
	binary, err := elf.Open(f.path(name))
	noError(f.t, err)
	defer binary.Close()
	return !slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC })
}

// checkout returns the repository's root, to a test that builds from it.
func checkout(t *testing.T) string {
	if testing.Short() {
		t.Skip("it builds packages")
	}
	t.Parallel()
	dependOnSources()
	root, err := filepath.Abs("..")
	noError(t, err)
	return root
}

func TestInstallFromPackages(t *testing.T) {
	root, dist := checkout(t), newFolder(t)
	const host = "linux-" + runtime.GOARCH
	const name, deb = "qbridge-1.2.3-rc.1-" + host, "qbridge_1.2.3~rc.1_" + runtime.GOARCH + ".deb"
	dist.run("make", "-C", root, "dist", "VERSION=v1.2.3-rc.1", "DIST="+dist.dir, "TARGETS="+host+" "+host+"-static "+host+"-deb")
	dist.want(dist.run("sha256sum", "--check", "--strict", "SHA256SUMS"), name+".tar.gz: OK", name+"-static.tar.gz: OK", deb+": OK")

	t.Run("Archive", func(t *testing.T) {
		f := newFolder(t)
		f.run("tar", "-xzf", dist.path(name+".tar.gz"), "--strip-components=1")
		f.want(f.run("./qbridge", "version"), "qbridge v1.2.3-rc.1 ", "ibmmq")
		f.want(f.run("./qbridge", "demo"), "checks passed")
		f.want(f.read("completions/qbridge.bash"), "__start_qbridge")
		f.want(f.read("licenses/github.com/nats-io/nats-server/v2/LICENSE"), "Apache License")
		f.run("ls", "LICENSE", "README.md", "docs/install.md", "configs/sidecar.yaml",
			"completions/_qbridge", "completions/qbridge.fish", "completions/qbridge.ps1")
		checkLinks(f, ".")
		if f.isStatic("qbridge") {
			t.Error("a static binary cannot load IBM's client")
		}
	})

	t.Run("Static", func(t *testing.T) {
		f := newFolder(t)
		f.run("tar", "-xzf", dist.path(name+"-static.tar.gz"), "--strip-components=1")
		if version := f.run("./qbridge", "version"); strings.Contains(version, "ibmmq") || !f.isStatic("qbridge") {
			t.Errorf("it is dynamic, or has IBM MQ: %s", version)
		}
		f.want(f.run("./qbridge", "demo"), "checks passed")
	})

	t.Run("Deb", func(t *testing.T) {
		f := newFolder(t)
		f.run("dpkg-deb", "--raw-extract", dist.path(deb), "root")
		f.dir = f.path("root")
		checkDebContents(f, dist.path(deb))
		checkLinks(f, "usr/share/doc/qbridge")
		checkUnit(f)
	})
}

// checkLinks follows each relative link of the manual in a package.
func checkLinks(f folder, manual string) {
	link, checked := regexp.MustCompile(`\]\(([^):#]+)[#)]`), 0
	for page := range strings.FieldsSeq(f.run("find", manual, "-name", "*.md", "-not", "-path", "*/licenses/*")) {
		for _, match := range link.FindAllStringSubmatch(f.read(page), -1) {
			checked++
			if _, err := os.Stat(f.path(filepath.Join(filepath.Dir(page), match[1]))); err != nil {
				f.t.Errorf("%s has a dead link: %v", page, err)
			}
		}
	}
	if checked == 0 {
		f.t.Error("no link was checked")
	}
}

func checkDebContents(f folder, deb string) {
	f.want(f.read("DEBIAN/control"), "Version: 1.2.3~rc.1\n", "Architecture: "+runtime.GOARCH+"\n")
	f.want(f.read("DEBIAN/conffiles"), "/etc/qbridge/qbridge.yaml\n", "/etc/qbridge/environment\n")
	f.want(f.run("md5sum", "--check", "DEBIAN/md5sums"), "usr/bin/qbridge: OK", "usr/share/doc/qbridge/copyright: OK",
		"usr/share/doc/qbridge/docs/install.md: OK", "usr/share/bash-completion/completions/qbridge: OK")
	f.want(f.run("usr/bin/qbridge", "version"), "qbridge v1.2.3-rc.1 ")
	for entry := range strings.Lines(f.run("dpkg-deb", "--contents", deb)) {
		if !regexp.MustCompile(`^([d-]rwxr-xr-x|-rw-r--r--) root/root `).MatchString(entry) {
			f.t.Errorf("wrong mode or owner: %s", entry)
		}
	}
	for _, script := range []string{"DEBIAN/postinst", "DEBIAN/prerm", "DEBIAN/postrm"} {
		f.run("sh", "-n", script)
		if starts := regexp.MustCompile(`(systemctl|invoke) (re)?(start|enable)`).FindString(f.read(script)); starts != "" {
			f.t.Errorf("%s runs %q before there is a configuration", script, starts)
		}
	}
}

func checkUnit(f folder) {
	unit := f.read("usr/lib/systemd/system/qbridge.service")
	f.want(unit, "\nUser=qbridge\n", "\nStateDirectory=qbridge\n", "\nExecReload=", "\nRestartPreventExitStatus=2\n", "\nReadWritePaths=-/var/mqm\n")

	// As shipped, the file must end the service with the exit code that prevents a restart.
	out, err := f.try("usr/bin/qbridge", "check", "-c", "etc/qbridge/qbridge.yaml")
	if err == nil || err.Error() != "exit status 2" || !strings.Contains(out, "no systems are defined") {
		f.t.Errorf("the shipped configuration gives %v: %s", err, out)
	}
	uncommented := regexp.MustCompile(`(?m)^# (  |\w+:$)`).ReplaceAllString(f.read("etc/qbridge/qbridge.yaml"), "$1")
	noError(f.t, os.WriteFile(f.path("qbridge.yaml"), []byte(uncommented), 0o600))
	file, err := config.Load(f.path("qbridge.yaml"), kinds.All())
	noError(f.t, err)
	_, setting, _ := strings.Cut(unit, "\nTimeoutStopSec=")
	setting, _, _ = strings.Cut(setting, "\n")
	if stop, err := time.ParseDuration(setting); err != nil || stop < file.DrainTimeout+5*time.Second {
		f.t.Errorf("TimeoutStopSec=%s cuts short a drain of %v", setting, file.DrainTimeout)
	}

	// systemd-analyze starts nothing. It wants the program to exist, and only warns of a setting that it ignores.
	here := strings.ReplaceAll(unit, "/usr/bin/qbridge", f.path("usr/bin/qbridge"))
	noError(f.t, os.WriteFile(f.path("qbridge.service"), []byte(here), 0o644))
	if warnings := f.run("systemd-analyze", "verify", "./qbridge.service"); strings.Contains(warnings, "qbridge.service") {
		f.t.Error(warnings)
	}
	f.run("systemd-analyze", "security", "--offline=true", "--threshold=20", "./qbridge.service")
}

func TestInstallWithGoFromAClone(t *testing.T) {
	root, f := checkout(t), newFolder(t)
	// The clone has the working tree as it would be committed: with today's changes, and without what Git ignores.
	f.run("git", "init", "--quiet", "--bare", "origin")
	git := []string{"git", "--git-dir=" + f.path("origin"), "--work-tree=" + root, "-C", root,
		"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false"}
	f.run(append(git, "add", "--all")...)
	f.run(append(git, "commit", "--quiet", "--no-verify", "--message=Release")...)
	f.run(append(git, "tag", "v1.2.3")...)
	f.run("git", "clone", "--quiet", "origin", "clone")

	f.run("env", "GOBIN="+f.path("bin"), "CGO_ENABLED=0", "go", "install", "-C", "clone", "-trimpath", "-buildvcs=true", "-ldflags=-w", "./cmd/qbridge")
	noError(t, os.RemoveAll(f.path("clone")))
	f.want(f.run("bin/qbridge", "version"), "qbridge v1.2.3 ")
	f.want(f.run("bin/qbridge", "demo"), "checks passed")
}
