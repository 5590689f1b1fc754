package cli

import (
	"runtime"
	"strings"
	"testing"
)

func TestServiceAndReloadSayWhatIsWrong(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it would install a service")
	}
	path := writeConfig(t, "version: 1\nhttp: off\nsystems: {local: {kind: nats, embedded: {dir: data}}}\n")
	for args, want := range map[string]string{
		"service":                           "install, uninstall",
		"service install":                   "only Windows",
		"service uninstall":                 "only Windows",
		"run --service":                     "only Windows",
		`service install --name a\b`:        "--name takes",
		"service install --password-file x": "needs --account",
		"service install --account a --password-file nowhere": "nowhere",
	} {
		execute(t, append(strings.Fields(args), "-c", path)...).want(t, exitUsage, want)
	}
	execute(t, "reload", "-c", path).want(t, exitFailure, "http: off", "reloads by itself")
}
