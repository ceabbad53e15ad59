package suggest

import (
	"math/big"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// A userSet is a bit set of user indexes.
type userSet struct {
	bits  big.Int
	count int
}

func (s *userSet) addUser(index int) {
	if s.bits.Bit(index) == 0 {
		s.bits.SetBit(&s.bits, index, 1)
		s.count++
	}
}

func (s *userSet) addSet(other *userSet) {
	s.bits.Or(&s.bits, &other.bits)
	s.count = 0
	for _, word := range s.bits.Bits() {
		s.count += bits.OnesCount(uint(word))
	}
}

// evidence summarizes a set of calls.
type evidence struct {
	count       int
	users       userSet
	first, last time.Time
}

func (e *evidence) addCall(at time.Time, userIndex int) {
	e.extendPeriod(at, at)
	e.count++
	e.users.addUser(userIndex)
}

func (e *evidence) addEvidence(other *evidence) {
	e.extendPeriod(other.first, other.last)
	e.count += other.count
	e.users.addSet(&other.users)
}

func (e *evidence) extendPeriod(first, last time.Time) {
	if e.count == 0 || first.Before(e.first) {
		e.first = first
	}
	if last.After(e.last) {
		e.last = last
	}
}

const (
	// maxFeaturesPerScope bounds the features of one role in one scope, so that ids do not displace other features.
	maxFeaturesPerScope = 64
	// maxFeatures bounds the features of all roles.
	maxFeatures = 50_000
)

// A callFeature is one aspect of a call: its target, a table with the statement kinds, a directory or a value.
type callFeature struct {
	scope featureScope
	value string
}

type featureScope struct{ role, server, target, name string }

// roleStatistics records which of a role's users made calls with each feature. A caller's other roles did not
// necessarily need the call, so it is attributed only to the role whose users commonly make such calls.
type roleStatistics struct {
	roleUsers    map[string]*userSet
	featureUsers map[callFeature]*userSet
	scopeSizes   map[featureScope]int
}

func newRoleStatistics() *roleStatistics {
	return &roleStatistics{map[string]*userSet{}, map[callFeature]*userSet{}, map[featureScope]int{}}
}

// listFeatures returns the features of c without a role. The first is the target.
func listFeatures(c *observedCall) []callFeature {
	scope := featureScope{server: c.server, target: c.buildTargetPattern(false)}
	features := []callFeature{{scope: scope}}
	if c.sql != nil {
		scope.name = "sql " + strings.Join(c.sql.statements, ",")
		for _, name := range slices.Concat(c.sql.tables, c.sql.columns) {
			features = append(features, callFeature{scope, name})
		}
	}
	for _, a := range c.arguments {
		scope.name = a.name
		for _, v := range a.values {
			features = append(features, callFeature{scope, v.text})
		}
		for _, segments := range a.absolutePaths {
			for depth := 1; depth <= min(len(segments), 3); depth++ {
				scope.name = a.name + "///"[:depth]
				features = append(features, callFeature{scope, strings.Join(segments[:depth], "/")})
			}
		}
	}
	return features
}

func (s *roleStatistics) addCall(c *observedCall, userIndex int) {
	features := listFeatures(c)
	for _, role := range c.roles {
		if s.roleUsers[role] == nil {
			if len(s.roleUsers) == maxGroups {
				continue
			}
			s.roleUsers[role] = &userSet{}
		}
		s.roleUsers[role].addUser(userIndex)
		for _, f := range features {
			f.scope.role = role
			users := s.featureUsers[f]
			if users == nil {
				if s.scopeSizes[f.scope] == maxFeaturesPerScope || len(s.featureUsers) == maxFeatures {
					continue
				}
				users, f.value = &userSet{}, strings.Clone(f.value) // it can be a substring of a whole path or SQL text
				s.featureUsers[f] = users
				s.scopeSizes[f.scope]++
			}
			users.addUser(userIndex)
		}
	}
}

// getShare returns the fraction of role's users who made a call with f.
func (s *roleStatistics) getShare(role string, f callFeature) float64 {
	f.scope.role = role
	if users := s.featureUsers[f]; users != nil {
		return float64(users.count) / float64(s.roleUsers[role].count)
	}
	return 0
}

const (
	// minCommonShare is the share of a role's users from which a feature is taken to be typical of the role.
	minCommonShare = 0.5
	// minRelativeScore is the fraction of the best score from which a role with fewer users is preferred.
	minRelativeScore = 0.75
)

// selectRole returns the role among candidates that c is attributed to, or "" if there is none. A role's score is its
// lowest share over the features of c. Of the roles with about the best score, the one with fewest users is selected.
func (s *roleStatistics) selectRole(c *observedCall, candidates []string) string {
	if len(candidates) <= 1 {
		return strings.Join(candidates, "")
	}
	scores, shares := slices.Repeat([]float64{1}, len(candidates)), make([]float64, len(candidates))
	for featureIndex, f := range listFeatures(c) {
		for i, role := range candidates {
			shares[i] = s.getShare(role, f)
		}
		if featureIndex > 0 && slices.Max(shares) < minCommonShare {
			continue
		}
		for i, share := range shares {
			scores[i] = min(scores[i], share)
		}
	}
	selected, selectedSize, threshold := "", 0, slices.Max(scores)*minRelativeScore
	for i, role := range candidates {
		size := maxUsers
		if users := s.roleUsers[role]; users != nil {
			size = users.count
		}
		if scores[i] >= threshold && (selected == "" || size < selectedSize || size == selectedSize && role < selected) {
			selected, selectedSize = role, size
		}
	}
	return selected
}
