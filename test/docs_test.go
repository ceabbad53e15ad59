package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
	h "mcp-guardian/test/harness"
)

func listDocumentationFiles() []string {
	pages, _ := filepath.Glob(filepath.Join(h.GetProjectRoot(), "docs", "*.md"))
	top, _ := filepath.Glob(filepath.Join(h.GetProjectRoot(), "*.md"))
	return append(pages, top...)
}

func TestEveryConfigurationInTheDocsLoads(t *testing.T) {
	t.Parallel()
	block, variable := regexp.MustCompile("(?s)```yaml\n(guardian:.*?)```"), regexp.MustCompile(`\$\{(\w+|file:[^}]+)\}`)
	loaded := 0
	for _, page := range listDocumentationFiles() {
		for _, match := range block.FindAllStringSubmatch(readTextFile(t, page), -1) {
			loaded++
			text := variable.ReplaceAllString(match[1], strings.Repeat("x", 32))
			if _, err := config.Parse(filepath.Join(t.TempDir(), "guardian.yaml"), []byte(text)); err != nil {
				t.Errorf("%s: %v in\n%s", filepath.Base(page), err, match[1])
			}
		}
	}
	if loaded < 10 {
		t.Errorf("found only %d examples", loaded)
	}
}

// listAnchors returns the anchor of each heading in page, as GitHub derives it.
func listAnchors(page string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, match := range regexp.MustCompile(`(?m)^#+ (.+)$`).FindAllStringSubmatch(page, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEveryDocumentationLinkResolves(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	for _, page := range listDocumentationFiles() {
		for _, match := range link.FindAllStringSubmatch(readTextFile(t, page), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: link %s: %v", filepath.Base(page), match[0], err)
			} else if match[2] != "" && !slices.Contains(listAnchors(readTextFile(t, target)), match[2]) {
				t.Errorf("%s: link %s matches no heading", filepath.Base(page), match[0])
			}
		}
	}
}
