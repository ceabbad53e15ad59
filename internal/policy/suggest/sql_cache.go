package suggest

import (
	"hash/maphash"
	"strings"

	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/sql"
)

const (
	// maxCachedCalls bounds the calls whose SQL facts are cached, to about 20 MiB.
	maxCachedCalls = 500_000
	// maxCachedNameBytes bounds the total size of the distinct cached facts.
	maxCachedNameBytes = 4 << 20
)

// An sqlCache avoids parsing the SQL of a call again, in a later pass or for an equal call.
type sqlCache struct {
	extractor *policy.SQLExtractor
	seed      maphash.Seed         // random, so that a caller cannot choose params with colliding hashes
	byCall    map[uint64]*sqlNames // by the hash of server and params
	distinct  map[string]*sqlNames // by the joined names
	nameBytes int
}

func newSQLCache(extractor *policy.SQLExtractor) *sqlCache {
	return &sqlCache{
		extractor: extractor, seed: maphash.MakeSeed(), byCall: map[uint64]*sqlNames{}, distinct: map[string]*sqlNames{},
	}
}

// getNames returns the facts of the SQL in c, or nil if they cannot be learned. The caller must not modify them.
func (s *sqlCache) getNames(c *observedCall) *sqlNames {
	key := maphash.Comparable(s.seed, [2]uint64{maphash.String(s.seed, c.server), maphash.Bytes(s.seed, c.params.Raw())})
	if names, isCached := s.byCall[key]; isCached {
		return names
	}
	names, isInterned := s.internNames(s.extractor.ExtractFacts(c.server, c.params))
	if isInterned && len(s.byCall) < maxCachedCalls {
		s.byCall[key] = names
	}
	return names
}

// internNames returns the names of facts, and false if retaining them would exceed maxCachedNameBytes.
func (s *sqlCache) internNames(facts *sql.Facts) (names *sqlNames, isInterned bool) {
	names = &sqlNames{facts.Statements(), facts.Functions(), facts.Tables(), facts.Columns()}
	if facts.IsUnreadable() || !names.isLearnable() {
		return nil, true
	}
	lists := [][]string{names.statements, names.functions, names.tables, names.columns}
	var key strings.Builder
	for _, list := range lists {
		key.WriteString(strings.Join(list, "\x00") + "\x00\x00") // a learnable name is not empty and has no NUL
	}
	if interned := s.distinct[key.String()]; interned != nil {
		return interned, true
	} else if s.nameBytes+key.Len() > maxCachedNameBytes {
		return names, false
	}
	for _, list := range lists {
		for i, name := range list {
			list[i] = strings.Clone(name) // a name can be a substring of the whole SQL text
		}
	}
	s.distinct[key.String()] = names
	s.nameBytes += key.Len()
	return names, true
}
