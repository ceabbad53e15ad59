package secretrule

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// ImportFiles returns the rules of the gitleaks configuration files at paths. A file that another extends must be
// among them.
func ImportFiles[Path ~string](paths []Path) ([]*Rule, error) {
	var rules []*Rule
	for _, path := range paths {
		data, err := os.ReadFile(string(path))
		if err != nil {
			return nil, err
		}
		file, err := parseFile(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		isExtended := func(other Path) bool {
			return other != path && filepath.Base(string(other)) == filepath.Base(file.extendedPath)
		}
		if file.extendedPath != "" && !slices.ContainsFunc(paths, isExtended) {
			return nil, fmt.Errorf("%s: extend.path is %q; add that file to dlp.import too", path, file.extendedPath)
		}
		rules = append(rules, file.rules...)
	}
	return rules, nil
}

var invalidNameCharacters = regexp.MustCompile(`[^a-z0-9_-]+`)

// DetectorName returns the rule's id in the syntax of a detector's name, which DLP tokens require.
func (r *Rule) DetectorName() string {
	const maxNameLength = 40
	name := invalidNameCharacters.ReplaceAllString(strings.ToLower(strings.TrimSpace(r.ID)), "-")
	if name[0] < 'a' {
		name = "rule-" + name
	}
	return name[:min(len(name), maxNameLength)]
}
