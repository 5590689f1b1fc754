package config

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	localLink   = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func manualPages(t *testing.T) (pages []string) {
	t.Helper()
	for _, glob := range []string{"*.md", "docs/*.md", "configs/*.md"} {
		matches, err := filepath.Glob(filepath.Join(repository, glob))
		noError(t, err)
		pages = append(pages, matches...)
	}
	return pages
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	prose := func(page string) string { return codeBlock.ReplaceAllString(readText(t, page), "") }
	for _, page := range manualPages(t) {
		for _, link := range localLink.FindAllStringSubmatch(prose(page), -1) {
			target, anchor := filepath.Join(filepath.Dir(page), link[1]), link[2]
			if link[1] == "" {
				target = page
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(prose(target), -1), func(h []string) bool {
				return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	_, table, _ := strings.Cut(readText(t, filepath.Join(repository, "README.md")), "| Page |")
	for _, page := range manualPages(t) {
		name, err := filepath.Rel(repository, page)
		noError(t, err)
		if name = filepath.ToSlash(name); strings.Contains(name, "/") && !strings.Contains(table, "]("+name+")") {
			t.Errorf("the README's table lacks %s", name)
		}
	}
}
