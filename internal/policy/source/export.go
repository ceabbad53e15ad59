package source

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/format"
)

// A File is one file of an exported policy.
type File struct {
	Name string `json:"name"` // a relative path with forward slashes
	Text string `json:"text"`
}

var unsafeFileNameChars = regexp.MustCompile(`[^\w-]`)

// ExportFiles returns the policy and its tests as files that stock OPA can load. Each module is formatted and placed in the
// directory that corresponds to its package.
func (s *CompiledPolicy) ExportFiles() ([]File, error) {
	var files []File
	usedNames := map[string]bool{}
	for _, m := range slices.Concat(s.Modules, s.Tests) {
		text, err := format.SourceWithOpts(m.Path, []byte(m.Text), format.Opts{RegoVersion: m.RegoVersionSpan().Min()})
		if err != nil {
			return nil, toPositionedError(m.Path, err)
		}
		directories := getPackagePath(m.Module)
		for i, directory := range directories {
			directories[i] = unsafeFileNameChars.ReplaceAllString(strings.TrimSuffix(directory, "_test"), "_")
		}
		base := strings.TrimSuffix(filepath.Base(m.Path), filepath.Ext(m.Path)) + ".rego"
		name := path.Join(path.Join(directories...), base)
		for n := 2; usedNames[strings.ToLower(name)]; n++ {
			name = path.Join(path.Join(directories...), fmt.Sprintf("%d_%s", n, base))
		}
		usedNames[strings.ToLower(name)] = true
		files = append(files, File{name, string(text)})
	}
	// The settings are written to a separate file, so that they are easy to review.
	data := maps.Clone(s.Data)
	guardian := maps.Clone(data["guardian"].(map[string]any))
	delete(guardian, "settings")
	data["guardian"] = guardian
	if len(guardian) == 0 {
		delete(data, "guardian")
	}
	files = append(files, newJSONFile("guardian/settings/data.json", s.Settings))
	if checklists := s.ListChecklists(); len(checklists) > 0 {
		files = append(files, newJSONFile("guardian/"+checklistsKey+"/data.json", checklists))
	}
	if len(data) > 0 {
		files = append(files, newJSONFile("data.json", data))
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
	return files, nil
}

func newJSONFile[T any](name string, value T) File {
	text, _ := json.MarshalIndent(value, "", "  ") // value was decoded from JSON, so it can be encoded
	return File{name, string(text) + "\n"}
}
