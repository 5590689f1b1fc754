package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// include reads the files that the main file names, each once.
func (l *loader) include(main *document) {
	seen := map[string]bool{realPath(main.path): true}
	for _, item := range yamlnode.Items(yamlnode.Child(main.root, "include")) {
		for _, path := range l.matches(main, item) {
			if seen[realPath(path)] || l.bytes > maxBytes || l.entries > MaxQueues {
				continue
			}
			seen[realPath(path)] = true
			d, err := l.read(path)
			if err != nil {
				main.failf(item, "include: %v", err)
				main.unreadable = true
				continue
			}
			d.decodeIncluded()
		}
	}
}

func (d *document) decodeIncluded() {
	sections := keysOf(fieldsOf(reflect.TypeFor[sectionKeys]()))
	mainOnly := slices.DeleteFunc(keysOf(fieldsOf(reflect.TypeFor[mainKeys]())), func(key string) bool {
		return slices.Contains(sections, key)
	})
	d.decodeTop(&sectionKeys{}, mainOnly...)
	for key := range yamlnode.Entries(d.root) {
		if !d.unreadable && slices.Contains(mainOnly, key.Value) {
			d.failf(key, "%s belongs in the main file, not in an included one", key.Value)
		}
	}
}

var globEscaper = strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]")

// matches returns the files for one item under "include". A glob may match none.
func (l *loader) matches(main *document, item *yaml.Node) []string {
	pattern, ok := main.scalar(item, "include", false)
	if !ok || pattern == "" {
		return nil
	}
	if strings.Contains(pattern, "**") {
		main.failf(item, `include: "**" is not supported; write a glob for each depth, such as teams/*/*.yaml`)
		return nil
	}
	path, glob := pattern, pattern
	if !filepath.IsAbs(pattern) {
		dir := filepath.Dir(main.path)
		path, glob = filepath.Join(dir, pattern), filepath.Join(globEscaper.Replace(dir), pattern)
	}
	l.file.Globs = append(l.file.Globs, glob)
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{path}
	}
	paths, err := filepath.Glob(glob)
	if err != nil {
		main.failf(item, "include: %s is not a valid glob", quote(pattern))
	}
	// Glob passes over a directory that it may not read, and its queues would vanish.
	if _, err := os.ReadDir(filepath.Dir(path)); errors.Is(err, fs.ErrPermission) {
		main.failf(item, "include: %v", err)
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && !info.Mode().IsRegular() || isHidden(path) && !isHidden(pattern) || isTestFile(path)
	})
}

// isHidden is true of editors' scratch files, which a shell's glob would leave out too.
func isHidden(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }

// isTestFile is true of the files that the test command finds by itself.
func isTestFile(path string) bool {
	return strings.HasSuffix(path, ".test.yaml") || strings.HasSuffix(path, "_test.yaml")
}

func realPath(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return absolute(path)
}
