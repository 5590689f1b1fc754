// Package configs checks the examples as far as that needs no broker. The integration tests run them.
package configs

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/cli"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/kinds"
)

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustRun(t *testing.T, args ...string) {
	t.Helper()
	var output bytes.Buffer
	if code := cli.Main(t.Context(), cli.Process{Args: args, Stdout: &output, Stderr: &output, Kinds: kinds.All()}); code != 0 {
		t.Errorf("qbridge %s exited %d:\n%s", strings.Join(args, " "), code, &output)
	}
}

func TestEachExamplePassesCheckAndIsListed(t *testing.T) {
	t.Setenv("MQ_PASSWORD", "example")
	examples, _ := filepath.Glob("*.yaml")
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		mustRun(t, "check", "-c", example)
		if strings.Contains(read(t, example), "\ntests:") {
			mustRun(t, "test", "-c", example)
		}
		if !strings.Contains(read(t, "README.md"), "("+example+")") {
			t.Errorf("README.md does not list %s", example)
		}
	}
}

func TestDockerfileFitsTheSource(t *testing.T) {
	find := func(file, pattern string) string {
		match := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(read(t, file))
		if match == nil {
			t.Fatalf("%s has nothing like %s", file, pattern)
		}
		return match[1]
	}
	if image, module := find("Dockerfile", `^FROM golang:(\S+)`), find("../go.mod", `^go (\d+\.\d+)`); image != module {
		t.Errorf("the image has Go %s, and the module needs %s", image, module)
	}
	find("../internal/kinds/ibmmq.go", `^//go:build (!`+find("Dockerfile", `-tags (\S+)`)+`)$`)
	find(path.Join("..", find("Dockerfile", `go build .* (\./\S+)`), "main.go"), `^package (main)$`)

	var args []string
	if err := json.Unmarshal([]byte(find("Dockerfile", `^CMD (.*)`)), &args); err != nil {
		t.Fatal(err)
	}
	mustRun(t, append(args, "--help")...)
}

// manifest is as much of a Kubernetes object as the test looks at.
type manifest struct {
	Kind string
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				Grace    int         `yaml:"terminationGracePeriodSeconds"`
				Sidecars []container `yaml:"initContainers"`
			}
		}
		Claims []struct{ Metadata struct{ Name string } } `yaml:"volumeClaimTemplates"`
	}
}

type container struct {
	Args  []string
	Ports []struct {
		Number int `yaml:"containerPort"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   probe `yaml:"startupProbe"`
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
}

type probe struct {
	Get struct{ Path string } `yaml:"httpGet"`
}

func TestKubernetesSidecarFitsItsConfiguration(t *testing.T) {
	objects := map[string]manifest{}
	for text := range strings.SplitSeq(read(t, "kubernetes/sidecar.yaml"), "\n---\n") {
		var object manifest
		if err := yaml.Unmarshal([]byte(text), &object); err != nil {
			t.Fatal(err)
		}
		objects[object.Kind] = object
	}
	text, set := objects["ConfigMap"].Data["qbridge.yaml"], objects["StatefulSet"].Spec
	local := filepath.Join(t.TempDir(), "qbridge.yaml")
	if err := os.WriteFile(local, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := config.Load(local, kinds.All())
	if err != nil {
		t.Fatal(err)
	}
	sidecar := set.Template.Spec.Sidecars[0]
	mustRun(t, append(sidecar.Args, "--help")...)

	if host, port, _ := net.SplitHostPort(file.HTTP.Listen); !net.ParseIP(host).IsUnspecified() || port != strconv.Itoa(sidecar.Ports[0].Number) {
		t.Errorf("the probes cannot reach %s", file.HTTP.Listen)
	}
	if sidecar.Startup.Get.Path != "/readyz" || sidecar.Readiness.Get.Path != "/readyz" || sidecar.Liveness.Get.Path != "/healthz" {
		t.Error("a probe asks for the wrong path")
	}
	if grace := time.Duration(set.Template.Spec.Grace) * time.Second; grace <= file.DrainTimeout {
		t.Errorf("the pod is killed after %v, before it has drained", grace)
	}

	volumeOf := func(name string) string {
		for _, mount := range sidecar.Mounts {
			if strings.HasPrefix(name, mount.Path+"/") {
				return mount.Name
			}
		}
		return ""
	}
	volumes := map[string]string{"dir": set.Claims[0].Metadata.Name, "password_file": "secrets"}
	paths := regexp.MustCompile(`(dir|password_file): ([^\s,}]+)`).FindAllStringSubmatch(text, -1)
	for _, match := range paths {
		if key, name := match[1], match[2]; volumeOf(name) != volumes[key] {
			t.Errorf("%s is not on the volume %q", name, volumes[key])
		}
	}
	if len(paths) != 3 {
		t.Errorf("want the state, the spool and the password on volumes, and found %q", paths)
	}
}
