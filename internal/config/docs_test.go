package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/kinds"
	"github.com/qbridge/qbridge/mapping"
)

const repository = "../.."

var tlsType = reflect.TypeFor[connectors.TLS]()

// referenceTables returns the keys that each table in the manual lists, from the
// structs that the schema is derived from.
func referenceTables() map[string][]field {
	return map[string][]field{
		"top":      fieldsOf(reflect.TypeFor[mainKeys]()),
		"http":     fieldsOf(reflect.TypeFor[httpKeys]()),
		"state":    fieldsOf(reflect.TypeFor[stateKeys]()),
		"queue":    fieldsOf(reflect.TypeFor[queueKeys]()),
		"topic":    slices.DeleteFunc(slices.Clone(fieldsOf(reflect.TypeFor[topicKeys]())), func(f field) bool { return len(f.index) > 1 }),
		"exchange": fieldsOf(reflect.TypeFor[exchangeKeys]()),
		"rule":     fieldsOf(reflect.TypeFor[mapping.Rule]()),
		"tls":      fieldsOf(tlsType),
	}
}

func withNested(t reflect.Type) []field {
	var fields []field
	for _, f := range fieldsOf(pointee(t)) {
		if fields = append(fields, f); pointee(f.typ).Kind() == reflect.Struct && pointee(f.typ) != tlsType {
			fields = append(fields, withNested(f.typ)...)
		}
	}
	return fields
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func sortOf(f field) string {
	t := pointee(f.typ)
	byShape := map[string]string{"version": "number", "http": "text or map", "tests": "list"}
	byType := map[reflect.Type]string{
		durationType: "duration", byteSizeType: "size", pathType: "path", secretType: "secret", urlType: "URL",
		guidType: "GUID", tlsType: "TLS files", valueType: "any", fieldsType: "map",
	}
	switch {
	case byShape[f.shape] != "":
		return byShape[f.shape]
	case byType[t] != "":
		return byType[t]
	case len(f.enum) > 0:
		return "`" + strings.Join(f.enum, "`, `") + "`"
	case t.Kind() == reflect.Slice:
		return "list of " + strings.Replace(sortOf(field{typ: t.Elem()})+"s", "texts", "text", 1)
	case t.Kind() == reflect.Struct:
		return "map"
	case t.Kind() == reflect.String:
		return "text"
	case t.Kind() == reflect.Bool:
		return "boolean"
	default:
		return "number"
	}
}

func TestTheManualListsEverySetting(t *testing.T) {
	tables := referenceTables()
	rules := map[string][]field{"rule": tables["rule"]}
	delete(tables, "rule")
	checkTables(t, "configuration.md", tables)
	checkTables(t, "rules.md", rules)
}

func checkTables(t *testing.T, page string, tables map[string][]field) {
	t.Helper()
	path := filepath.Join(repository, "docs", page)
	manual := readText(t, path)
	escape := strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;")
	want := manual
	for name, fields := range tables {
		table := "| Key | Type | Meaning |\n|---|---|---|\n"
		for _, f := range fields {
			if f.doc == "" {
				t.Errorf("%s.%s has no doc tag", name, f.key)
			}
			table += fmt.Sprintf("| `%s` | %s | %s |\n", f.key, sortOf(f), escape.Replace(f.doc))
		}
		marker, end := "<!-- reference: "+name+" -->\n", "<!-- end -->"
		before, rest, found := strings.Cut(want, marker)
		_, after, ended := strings.Cut(rest, end)
		if !found || !ended {
			t.Fatalf("%s lacks %s", path, marker)
		}
		want = before + marker + table + "\n" + end + after
	}
	if *update {
		noError(t, os.WriteFile(path, []byte(want), 0o600))
	} else if diff := cmp.Diff(want, manual); diff != "" {
		t.Errorf("the manual is out of step; run: go test ./internal/config -run Manual -update\n%s", diff)
	}
}

func TestEachSystemsPageNamesEveryKey(t *testing.T) {
	for _, kind := range kinds.All() {
		page := readText(t, filepath.Join(repository, "docs", kind.Name+".md"))
		for _, keys := range append(addressTypes(kind), reflect.TypeOf(kind.NewSettings())) {
			for _, f := range withNested(keys) {
				if f.doc == "" {
					t.Errorf("%s's %s has no doc tag", kind.Name, f.key)
				}
				if !regexp.MustCompile("`(\\w+\\.)?" + f.key + "[`:.]").MatchString(page) {
					t.Errorf("docs/%s.md does not name %s", kind.Name, f.key)
				}
			}
		}
	}
}

var yamlBlock = regexp.MustCompile("(?ms)^( *)```ya?ml\n(.*?)^ *```")

// TestYAMLInTheDocs loads each whole configuration, and checks each fragment against the schema.
func TestYAMLInTheDocs(t *testing.T) {
	validate := validator(t, kinds.All())
	whole := 0
	for _, page := range manualPages(t) {
		text := readText(t, page)
		for _, at := range yamlBlock.FindAllStringSubmatchIndex(text, -1) {
			block := strings.ReplaceAll("\n"+text[at[4]:at[5]], "\n"+text[at[2]:at[3]], "\n")[1:]
			t.Run(fmt.Sprintf("%s:%d", filepath.Base(page), 1+strings.Count(text[:at[0]], "\n")), func(t *testing.T) {
				noError(t, validate(block))
				if !regexp.MustCompile(`(?m)^version: `).MatchString(block) {
					return
				}
				whole++
				for _, match := range variable.FindAllStringSubmatch(block, -1) {
					if !strings.Contains(match[0], ":-") {
						t.Setenv(match[1], "example")
					}
				}
				_, err := Load(writeFiles(t, block), kinds.All())
				noError(t, err)
			})
		}
	}
	if whole == 0 {
		t.Error("found no whole configuration")
	}
}

func TestTheSchemaAcceptsTheExamples(t *testing.T) {
	validate := validator(t, kinds.All())
	examples, _ := filepath.Glob(filepath.Join(repository, "configs", "*.yaml"))
	for _, path := range append(examples, filepath.Join(repository, "internal", "cli", "init.yaml")) {
		if err := validate(readText(t, path)); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
