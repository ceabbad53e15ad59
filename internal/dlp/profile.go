package dlp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/secretrule"
)

// An action is what DLP does with a detected value. The constants are in increasing order of strictness.
type action uint8

const (
	observe action = iota
	mask
	tokenize
	redact
	block
)

func parseAction(a config.DLPAction) action { return action(slices.Index(a.Choices(), string(a))) }

// redactionSettings is one level of the configuration, merged with the levels above it.
type redactionSettings struct {
	enabled     map[string]bool // by detector
	action      action
	actions     map[string]action // the exceptions to action
	fields      []string
	allow       []string
	clearRoles  []string
	allowMarker bool
	roles       map[string]*redactionSettings // only their actions are used
}

func (s *redactionSettings) getAction(detector string) action {
	if a, ok := s.actions[detector]; ok {
		return a
	}
	return s.action
}

// A profile is redactionSettings with its compiled scanner.
type profile struct {
	redactionSettings
	scanner        *detect.Scanner
	allowed        *detect.NameSet // nil without an allow list
	relaxer        schemaRelaxer
	modifiesValues bool // some detector does more than observe
}

// serverProfiles holds the profiles of one server.
type serverProfiles struct {
	base  *profile
	tools map[string]*profile
	// strictest is for a reply that could come from any of the tools.
	strictest *profile
	// usedActions holds the actions of all tools and roles.
	usedActions actionSet
}

// A profileBuilder compiles the configuration into profiles.
type profileBuilder struct {
	detectors []*detect.Detector
	members   map[string][]string // the detectors of each detector name or group name
	scanners  map[string]*detect.Scanner
}

func newProfileBuilder(cfg *config.Config) (*profileBuilder, error) {
	b := &profileBuilder{
		detectors: detect.ListBuiltinDetectors(),
		members:   map[string][]string{detect.FieldName: {detect.FieldName}},
		scanners:  map[string]*detect.Scanner{},
	}
	for _, d := range b.detectors {
		b.members[d.Name], b.members[d.Group] = []string{d.Name}, append(b.members[d.Group], d.Name)
	}
	for _, c := range cfg.DLP.Custom {
		if b.members[c.Name] != nil {
			return nil, c.At("name").Errorf("the name %q is taken by another detector or a group; choose another", c.Name)
		}
		d, err := detect.NewCustomDetector(c.Name, c.Regex)
		if err != nil {
			return nil, c.At("regex").Errorf("%v", err)
		}
		b.detectors, b.members[c.Name] = append(b.detectors, d), []string{c.Name}
	}
	if err := b.importRules(cfg.DLP.Import); err != nil {
		return nil, cfg.DLP.At("import").Errorf("%v", err)
	}
	return b, nil
}

// importRules adds a detector to the group secrets for each rule of the gitleaks files at paths. A rule that has
// the name of another member of that group shares its settings.
func (b *profileBuilder) importRules(paths []config.Path) error {
	rules, err := secretrule.ImportFiles(paths)
	if err != nil {
		return err
	}
	for _, rule := range rules {
		d, err := detect.NewImportedDetector(rule)
		if err != nil {
			return fmt.Errorf("rule %q: %w", rule.ID, err)
		}
		if b.members[d.Name] == nil {
			b.members[d.Name], b.members[d.Group] = []string{d.Name}, append(b.members[d.Group], d.Name)
		} else if !slices.Contains(b.members[d.Group], d.Name) {
			return fmt.Errorf("the id %q is taken by a detector or group that is not for secrets; rename the rule", rule.ID)
		}
		b.detectors = append(b.detectors, d)
	}
	return nil
}

func (b *profileBuilder) newDefaultSettings() redactionSettings {
	s := redactionSettings{enabled: map[string]bool{detect.FieldName: true}, action: redact, actions: map[string]action{}}
	for _, d := range b.detectors {
		s.enabled[d.Name] = d.Group != detect.Personal
	}
	return s
}

// applyOverrides returns s with the keys that level sets overridden.
func (b *profileBuilder) applyOverrides(s redactionSettings, level *config.Redaction) (redactionSettings, error) {
	roles, err := b.resolveRoles(s, level)
	if err != nil {
		return s, err
	}
	s.enabled, s.actions, s.roles = maps.Clone(s.enabled), maps.Clone(s.actions), roles
	if level.Has("detectors") {
		for _, name := range slices.Concat(b.members[detect.Secrets], b.members[detect.PII], b.members[detect.Personal]) {
			s.enabled[name] = false
		}
	}
	type change struct {
		key, name string
		apply     func(detector string)
	}
	var changes []change
	for _, list := range []struct {
		key   string
		names []string
	}{{"detectors", level.Detectors}, {"enable", level.Enable}, {"disable", level.Disable}} {
		for _, name := range list.names {
			changes = append(changes, change{list.key, name, func(d string) { s.enabled[d] = list.key != "disable" }})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(level.Actions)) {
		changes = append(changes, change{"actions", name, func(d string) { s.actions[d] = parseAction(level.Actions[name]) }})
	}
	// A setting for one detector overrides the setting for its group.
	slices.SortStableFunc(changes, func(x, y change) int { return cmp.Compare(len(b.members[y.name]), len(b.members[x.name])) })
	for _, c := range changes {
		if b.members[c.name] == nil {
			return s, level.At(c.key).Errorf("there is no detector or group %q; %s", c.name, config.SuggestName(c.name, slices.Sorted(maps.Keys(b.members))))
		}
		for _, detector := range b.members[c.name] {
			c.apply(detector)
		}
	}
	if level.Has("action") {
		s.action = parseAction(level.Action)
	}
	if level.Has("clear-roles") {
		s.clearRoles = level.ClearRoles
	}
	if level.Has("allow-marker") {
		s.allowMarker = level.AllowMarker
	}
	s.fields, s.allow = slices.Concat(s.fields, level.Fields), slices.Concat(s.allow, level.Allow)
	return s, nil
}

// mergeStrictest returns settings that hide every value that a or b hides.
func mergeStrictest(a, b redactionSettings) redactionSettings {
	s := redactionSettings{enabled: map[string]bool{}, action: max(a.action, b.action), actions: map[string]action{}}
	for name := range a.enabled {
		for _, side := range []redactionSettings{a, b} {
			if side.enabled[name] {
				s.enabled[name], s.actions[name] = true, max(s.actions[name], side.getAction(name))
			} else if !s.enabled[name] {
				s.enabled[name] = false
			}
		}
	}
	inBoth := func(x, y []string) []string {
		return slices.DeleteFunc(slices.Clone(x), func(v string) bool { return !slices.Contains(y, v) })
	}
	s.fields = slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.fields, b.fields))))
	s.allow, s.clearRoles = inBoth(a.allow, b.allow), inBoth(a.clearRoles, b.clearRoles)
	s.allowMarker, s.roles = a.allowMarker && b.allowMarker, mergeStrictestRoles(a, b)
	return s
}

func (b *profileBuilder) buildProfile(s redactionSettings) *profile {
	p := &profile{redactionSettings: s}
	if len(s.allow) > 0 {
		p.allowed = detect.NewNameSet(s.allow)
	}
	if !s.enabled[detect.FieldName] {
		p.fields = nil
	}
	detectors := slices.DeleteFunc(slices.Clone(b.detectors), func(d *detect.Detector) bool { return !s.enabled[d.Name] })
	p.modifiesValues = s.hasModifyingRole() || len(p.fields) > 0 && s.getAction(detect.FieldName) != observe ||
		slices.ContainsFunc(detectors, func(d *detect.Detector) bool { return s.getAction(d.Name) != observe })
	key := fmt.Sprintf("%v %q", s.enabled, p.fields)
	if b.scanners[key] == nil {
		if len(p.fields) > 0 {
			detectors = append(detectors, detect.NewFieldDetector(p.fields))
		}
		b.scanners[key] = detect.NewScanner(detectors)
	}
	p.scanner = b.scanners[key]
	p.relaxer = newSchemaRelaxer(p)
	return p
}

func (b *profileBuilder) buildServerProfiles(global redactionSettings, cfg *config.ServerRedaction) (*serverProfiles, error) {
	base, err := b.applyOverrides(global, &cfg.Redaction)
	if err != nil {
		return nil, err
	}
	profiles, strictest := &serverProfiles{base: b.buildProfile(base), tools: map[string]*profile{}}, base
	profiles.usedActions = base.listActions()
	for _, name := range slices.Sorted(maps.Keys(cfg.Tools)) {
		level := cfg.Tools[name]
		tool, err := b.applyOverrides(base, &level)
		if err != nil {
			return nil, err
		}
		profiles.tools[name], strictest = b.buildProfile(tool), mergeStrictest(strictest, tool)
		profiles.usedActions |= tool.listActions()
	}
	profiles.strictest = b.buildProfile(strictest)
	return profiles, nil
}
