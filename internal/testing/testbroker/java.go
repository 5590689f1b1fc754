package testbroker

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// quickJVM has a short-lived JVM start soon and stay small.
const quickJVM = "-Xmx384M -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

// retryWhenBusy has Maven 3.8 ask again after a repository's 5xx, as later ones do by themselves.
const retryWhenBusy = "-Dmaven.wagon.http.serviceUnavailableRetryStrategy.class=standard"

// Java compiles one source file against Maven artifacts, and returns the command that runs its class. The class is in
// no package, and is named after the file. An artifact is GROUP:NAME:VERSION, and brings its dependencies.
func Java(t TB, source string, artifacts ...string) []string {
	t.Helper()
	return compile(t, source, classPath(t, artifacts))
}

// KafkaJava is Java against the jars of the broker, among which are its client and Jackson.
func KafkaJava(t TB, source string) []string {
	t.Helper()
	return compile(t, source, kafkaJars(t))
}

func compile(t TB, source, jars string) []string {
	t.Helper()
	source, err := filepath.Abs(source)
	must(t, err, "find a Java source file")
	text, err := os.ReadFile(source)
	must(t, err, "read a Java source file")

	classes := Cached(t, "classes-"+digest(jars, string(text)), func(dir string) error {
		_, err := run(dir, "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-parameters", "-encoding", "UTF-8", "-cp", jars, "-d", dir, source)
		return err
	})
	return javaCommand(classes+string(os.PathListSeparator)+jars, strings.TrimSuffix(filepath.Base(source), ".java"))
}

// AtFullSpeed takes from a command of Java's the options that make it start soon, and run slowly.
func AtFullSpeed(command []string) []string {
	return slices.DeleteFunc(command, func(word string) bool { return slices.Contains(strings.Fields(quickJVM), word) })
}

func javaCommand(classPath, class string) []string {
	return append(strings.Fields("java -Dfile.encoding=UTF-8 "+quickJVM), "-cp", classPath, class)
}

// classPath has Maven copy the artifacts and their dependencies into the user's cache.
func classPath(t TB, artifacts []string) string {
	t.Helper()
	var dependencies strings.Builder
	for _, artifact := range artifacts {
		parts := strings.Split(artifact, ":")
		if len(parts) != 3 {
			t.Fatalf("the artifact %q is not GROUP:NAME:VERSION", artifact)
		}
		fmt.Fprintf(&dependencies, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>",
			parts[0], parts[1], parts[2])
	}
	pom := "<project><modelVersion>4.0.0</modelVersion><groupId>qbridge</groupId><artifactId>test</artifactId><version>0</version>" +
		"<dependencies>" + dependencies.String() + "</dependencies></project>"
	return jarsOf(t, "jars-"+digest(artifacts...), pom)
}

// jarsOf returns the class path of a project's dependencies, which it keeps in the user's cache under the name.
func jarsOf(t TB, name, pom string) string {
	t.Helper()
	dir := Cached(t, name, func(dir string) error {
		if err := os.WriteFile(filepath.Join(dir, "pom.xml"), []byte(pom), 0o600); err != nil {
			return err
		}
		return maven(dir, "dependency:copy-dependencies", "-DincludeScope=runtime")
	})
	return filepath.Join(dir, "*")
}

// maven runs a goal of the dependency plugin that copies into dir.
func maven(dir string, args ...string) error {
	_, unlock, err := lockCache("maven") // its local repository does not bear two writers
	if err != nil {
		return err
	}
	defer unlock()
	_, err = run(dir, append([]string{"env", "MAVEN_OPTS=" + quickJVM + " " + os.Getenv("MAVEN_OPTS"),
		"mvn", "--batch-mode", "--quiet", retryWhenBusy, "-DoutputDirectory=" + dir}, args...)...)
	return err
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:6])
}
