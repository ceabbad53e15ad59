package dlp

import (
	"maps"
	"slices"

	"mcp-guardian/internal/config"
)

// An actionSet is a set of actions.
type actionSet uint8

func (s actionSet) has(a action) bool { return s&(1<<a) != 0 }

// listActions returns the actions that s uses for any detector or role.
func (s *redactionSettings) listActions() actionSet {
	set := actionSet(1 << s.action)
	for _, a := range s.actions {
		set |= 1 << a
	}
	for _, role := range s.roles {
		set |= role.listActions()
	}
	return set
}

// resolveRoles returns the settings of each role at level, whose enclosing level has the settings parent. At each
// level the general settings are applied first and the role's own second, so a lower level overrides a role's
// settings from a higher one.
func (b *profileBuilder) resolveRoles(parent redactionSettings, level *config.Redaction) (map[string]*redactionSettings, error) {
	general := *level
	general.Roles = nil
	roles := map[string]*redactionSettings{}
	for _, name := range listRoleNames(parent.roles, level.Roles) {
		settings, err := b.applyOverrides(parent.getRoleSettings(name), &general)
		if own, isSet := level.Roles[name]; isSet && err == nil {
			settings, err = b.applyOverrides(settings, &config.Redaction{Pos: own.Pos, Action: own.Action, Actions: own.Actions})
		}
		if err != nil {
			return nil, err
		}
		roles[name] = &settings
	}
	return roles, nil
}

// mergeStrictestRoles applies mergeStrictest to the settings of each role of a or b.
func mergeStrictestRoles(a, b redactionSettings) map[string]*redactionSettings {
	roles := map[string]*redactionSettings{}
	for _, name := range listRoleNames(a.roles, b.roles) {
		roles[name] = new(mergeStrictest(a.getRoleSettings(name), b.getRoleSettings(name)))
	}
	return roles
}

func listRoleNames[A, B any](a map[string]A, b map[string]B) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

// getRoleSettings returns the settings of role, which have no roles of their own.
func (s *redactionSettings) getRoleSettings(role string) redactionSettings {
	if settings := s.roles[role]; settings != nil {
		return *settings
	}
	general := *s
	general.roles = nil
	return general
}

// hasModifyingRole reports whether the action of any role does more than observe.
func (s *redactionSettings) hasModifyingRole() bool {
	for _, role := range s.roles {
		if role.listActions() != 1<<observe {
			return true
		}
	}
	return false
}

// listUserRoles returns the settings of those userRoles that have any.
func (s *redactionSettings) listUserRoles(userRoles []string) (settings []*redactionSettings) {
	for _, name := range userRoles {
		if role := s.roles[name]; role != nil {
			settings = append(settings, role)
		}
	}
	return settings
}

// selectAction returns the recipient's action for detector. Of several roles, the strictest action applies.
func (c *redactionContext) selectAction(detector string) action {
	if len(c.userRoles) == 0 {
		return c.getAction(detector)
	}
	strictest := observe
	for _, role := range c.userRoles {
		strictest = max(strictest, role.getAction(detector))
	}
	return strictest
}
