package qbridge_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestToolsOnAFreshMachine runs .ci/tools with nothing on its PATH but a few utilities and the given scripts.
func TestToolsOnAFreshMachine(t *testing.T) {
	const (
		all      = "python3-qpid-proton chromium gcc libc6-dev git default-jdk-headless maven make dpkg systemd"
		advice   = "The tests need more than can be installed from here. Install this, and run them again:\n"
		debian   = "  what Debian calls: " + all + " prometheus\n"
		rabbitmq = "  micromamba, on the PATH: it fetches RabbitMQ 4 from conda-forge\n"
		root     = "echo 0"
		user     = "echo 1000"
		aptGet   = `echo "apt-get $*"; [ "$1" != download ] || : >promtool.deb`
	)
	type scripts map[string]string
	for name, c := range map[string]struct {
		scripts scripts
		code    int
		output  string
	}{
		"no apt-get":    {scripts{"id": root}, 1, advice + debian + rabbitmq},
		"no sudo":       {scripts{"id": user, "apt-get": aptGet, "micromamba": ""}, 1, advice + debian},
		"sudo refuses":  {scripts{"id": user, "apt-get": aptGet, "sudo": "exit 1"}, 1, advice + debian + rabbitmq},
		"no micromamba": {scripts{"id": root, "apt-get": aptGet}, 1, advice + rabbitmq},
		"apt-get fails": {scripts{"id": root, "apt-get": "exit 100", "micromamba": ""}, 1, "Installing for the tests: " + all + " prometheus\n" + advice + debian},
		"installs": {
			scripts{"id": root, "apt-get": aptGet + `; printf '#!/bin/sh\n' >"$PATH/mvn"; chmod +x "$PATH/mvn"`, "micromamba": "", "dpkg": ""}, 0,
			"Installing for the tests: " + all + " prometheus\napt-get update -qq\napt-get install -qq --no-install-recommends " + all +
				"\napt-get download -qq promtool\nDownloading Kafka for the tests\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			bin := t.TempDir()
			for _, utility := range strings.Fields("bash chmod cmp cp dirname env mkdir rm uname") {
				path, err := exec.LookPath(utility)
				if err != nil {
					t.Fatal(err)
				}
				c.scripts[utility] = "exec " + path + ` "$@"`
			}
			for program, script := range c.scripts {
				if err := os.WriteFile(filepath.Join(bin, program), []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
					t.Fatal(err)
				}
			}
			tools := exec.Command(".ci/tools")
			tools.Env = []string{"PATH=" + bin, "HOME=" + t.TempDir(), "QBRIDGE_TEST_PYTHON=python3"}
			output, err := tools.CombinedOutput()
			if tools.ProcessState.ExitCode() != c.code || string(output) != c.output {
				t.Errorf("it ended with %v, and printed:\n%s\nwant:\n%s", err, output, c.output)
			}
		})
	}
}
