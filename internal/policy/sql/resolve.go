package sql

import (
	"slices"
	"strings"
)

// A resolver attributes the references in a common tree to stored tables.
//
// Without a schema it cannot tell where a search for a column ends, so it never ends one: a reference counts for each
// matching source in its query and in all enclosing ones. A derived table or common table expression needs no column
// list, because every column that its query uses has been counted there.
type resolver struct {
	*stepCounter
	dialect Dialect
	facts   *Facts
	active  []*commonTable // those whose bodies are being resolved
}

// A scope holds the sources that the expressions of a query can refer to.
type scope struct {
	sources []*rowSource
	outer   *scope
}

// A cteScope holds the common table expressions that a table name can refer to.
type cteScope struct {
	owner        *query
	visibleCount int // of owner.ctes
	outer        *cteScope
}

// addNameSteps charges the cost of reading each of names once, which grows with their size.
func (r *resolver) addNameSteps(names ...string) {
	for _, name := range names {
		r.addSteps(len(name) / nameBytesPerStep)
	}
}

func (r *resolver) resolveQuery(q *query, outer *scope, ctes *cteScope) {
	r.addSteps(1)
	for i, cte := range q.ctes {
		r.resolveCommonTable(cte, outer, r.newBodyScope(q, i, ctes))
	}
	if q.ctes != nil {
		ctes = &cteScope{q, len(q.ctes), ctes}
	}
	local := outer
	if q.sources != nil {
		local = &scope{q.sources, outer}
	}
	for _, s := range q.sources {
		r.resolveTable(s, outer, ctes)
	}
	for _, s := range q.sources {
		if s.query != nil && s.isLateral {
			r.resolveQuery(s.query, local, ctes)
		} else if s.query != nil {
			r.resolveQuery(s.query, outer, ctes)
		}
	}
	for _, reference := range q.references {
		r.resolveReference(reference, q, outer)
	}
	for _, branch := range q.branches {
		r.resolveQuery(branch, outer, ctes)
	}
	for _, subquery := range q.subqueries {
		r.resolveQuery(subquery, local, ctes)
	}
}

// newBodyScope returns the common table expressions that the body of q.ctes[index] can refer to.
func (r *resolver) newBodyScope(q *query, index int, outer *cteScope) *cteScope {
	switch {
	case r.dialect == SQLite, r.dialect == Postgres && q.isRecursive:
		index = len(q.ctes)
	case r.dialect == SQLServer, q.isRecursive:
		index++
	}
	return &cteScope{q, index, outer}
}

// resolveCommonTable resolves the body of cte, unless this is a recursive use.
func (r *resolver) resolveCommonTable(cte *commonTable, outer *scope, ctes *cteScope) {
	if body := cte.query; body != nil {
		cte.query, r.active = nil, append(r.active, cte)
		r.resolveQuery(body, outer, ctes)
		cte.query, r.active = body, r.active[:len(r.active)-1]
	}
}

// resolveTable sets s.fact if s is a stored table, and records the table.
func (r *resolver) resolveTable(s *rowSource, outer *scope, ctes *cteScope) {
	r.addSteps(1 + len(s.columns) + len(s.qualifiers))
	r.addNameSteps(s.table)
	r.addNameSteps(s.qualifiers...)
	r.addNameSteps(s.columns...)
	if s.query != nil || s.isFunction || s.qualifiers == nil && !s.isTarget && r.resolveCTEName(s.table, outer, ctes) {
		return
	}
	s.fact = formatTableName(r.dialect, s.qualifiers, s.table)
	r.facts.addBoundedName(&r.facts.tables, s.fact, maxTables)
	if indirectTables[s.fact[strings.LastIndexByte(s.fact, '.')+1:]] {
		r.facts.addUnknownTable()
	}
	for _, column := range s.columns {
		if column != Wildcard {
			column = formatName(column)
		}
		r.addColumn(s, column)
	}
}

// resolveCTEName reports whether name certainly refers to a common table expression.
func (r *resolver) resolveCTEName(name string, outer *scope, innermost *cteScope) bool {
	r.addUsedName(strings.ToLower(name))
	for ctes := innermost; ctes != nil; ctes = ctes.outer {
		r.addSteps(ctes.visibleCount)
		for i, cte := range ctes.owner.ctes[:ctes.visibleCount] {
			r.addNameSteps(name)
			if !isSameName(r.dialect, cte.name, name) {
				continue
			}
			if outer != nil && r.dialect != Postgres { // the body can refer to the columns in scope where it is used
				r.resolveCommonTable(cte, outer, r.newBodyScope(ctes.owner, i, ctes.outer))
			}
			if r.dialect != MySQL {
				return true
			}
			r.checkNameCapture(cte, innermost, ctes)
			// In MySQL the WITH clause of an operand replaces that of its set operation, so name can be a table's.
			if !r.hasOperandWithCTEs(ctes.owner) {
				return true
			}
		}
	}
	return false
}

func (r *resolver) addUsedName(name string) {
	if r.dialect == MySQL {
		r.addSteps(len(r.active))
		for _, cte := range r.active {
			cte.usedNames.addItem(name)
		}
	}
}

// checkNameCapture adds the unknown table if a WITH clause between a use of cte and its definition redefines a name
// that its body depends on. MySQL parses the body again at each use, and can then resolve that name differently.
func (r *resolver) checkNameCapture(cte *commonTable, use, definition *cteScope) {
	for _, name := range cte.usedNames.items {
		r.addSteps(1)
		r.addUsedName(name)
	}
	for ; use != definition; use = use.outer {
		r.addSteps(len(use.owner.ctes))
		for _, inner := range use.owner.ctes {
			r.addNameSteps(inner.name)
			if cte.usedNames.hasItem(strings.ToLower(inner.name)) {
				r.facts.addUnknownTable()
			}
		}
	}
}

func (r *resolver) hasOperandWithCTEs(q *query) bool {
	r.addSteps(len(q.branches))
	return slices.ContainsFunc(q.branches, func(branch *query) bool {
		return branch.ctes != nil || r.hasOperandWithCTEs(branch)
	})
}

func (r *resolver) resolveReference(ref columnReference, q *query, outer *scope) {
	r.addSteps(1)
	r.addNameSteps(ref.column)
	if ref.isSortKey && ref.qualifier == "" {
		r.addSteps(len(q.aliases))
		r.addNameSteps(q.aliases...)
		if slices.ContainsFunc(q.aliases, func(alias string) bool { return isSameName(r.dialect, alias, ref.column) }) {
			return
		}
	}
	visible := &scope{q.sources, outer}
	if ref.isLocal {
		visible.outer = nil
	}
	column := Wildcard
	if !ref.isStar {
		column = formatName(ref.column)
	}
	if rowIDColumns[r.dialect][column] {
		column = Wildcard
	}
	if ref.qualifier != "" {
		r.resolveQualifiedName(ref, column, visible)
		r.resolveLeadingParts(ref, visible)
		return
	}
	r.visitSources(visible, ref, func(s *rowSource) {
		r.addColumn(s, column)
		// A table's name is its whole row in PostgreSQL, and in a full-text table of SQLite.
		if (r.dialect == Postgres || r.dialect == SQLite) && !ref.isStar && hasAlias(s, ref.column) {
			r.addColumn(s, Wildcard)
		}
	})
}

// resolveQualifiedName counts column for the sources that ref.qualifier selects, or for all if it selects none.
func (r *resolver) resolveQualifiedName(ref columnReference, column string, visible *scope) {
	add := func(s *rowSource) {
		r.addColumn(s, column)
		switch {
		case ref.isStar:
		case r.dialect == Postgres && s.isFunction && !slices.Contains(s.columns, ref.column):
			r.facts.addFunction(ref.column) // x.f can be f(x)
		case r.dialect == Postgres && rowFunctions[column], r.dialect == SQLite && strings.EqualFold(s.table, column):
			r.addColumn(s, Wildcard)
		}
	}
	isResolved := false
	r.visitSources(visible, ref, func(s *rowSource) {
		if hasAlias(s, ref.qualifier) {
			add(s)
			isResolved = isResolved || slices.ContainsFunc(s.aliases, func(alias string) bool {
				return isSameName(r.dialect, alias, ref.qualifier)
			})
		}
	})
	if !isResolved {
		r.visitSources(visible, ref, func(s *rowSource) {
			if !hasAlias(s, ref.qualifier) && r.dialect == SQLServer { // it can be a property of a column
				r.addColumn(s, formatName(ref.qualifier))
			}
			add(s)
		})
	}
}

// resolveLeadingParts counts the other readings of a SQL Server name such as a.b.c, in which the last parts are
// properties of a column: column b of the source a or, if a names no source or schema, column a.
func (r *resolver) resolveLeadingParts(ref columnReference, visible *scope) {
	if len(ref.leadingParts) == 0 {
		return
	}
	parts := append(slices.Clone(ref.leadingParts), ref.qualifier)
	isFirstPart := func(name string) bool { return strings.EqualFold(name, parts[0]) }
	isQualifier := isFirstPart(defaultSchemas[SQLServer])
	r.visitSources(visible, ref, func(s *rowSource) {
		r.addSteps(len(parts) * len(s.aliases))
		r.addNameSteps(parts...)
		isQualifier = isQualifier || hasAlias(s, parts[0]) || slices.ContainsFunc(s.qualifiers, isFirstPart)
		for i, part := range ref.leadingParts {
			if hasAlias(s, part) {
				r.addColumn(s, formatName(parts[i+1]))
			}
		}
	})
	if !isQualifier {
		r.visitSources(visible, ref, func(s *rowSource) { r.addColumn(s, formatName(parts[0])) })
	}
}

// visitSources calls visit for each source in visible, and charges the comparison of its names with those of ref.
func (r *resolver) visitSources(visible *scope, ref columnReference, visit func(*rowSource)) {
	for ; visible != nil; visible = visible.outer {
		for _, s := range visible.sources {
			r.addSteps(1 + len(s.aliases) + len(s.columns)/16)
			for _, alias := range s.aliases {
				r.addNameSteps(alias, ref.qualifier, ref.column)
			}
			visit(s)
		}
	}
}

func (r *resolver) addColumn(s *rowSource, column string) {
	if s.fact != "" {
		r.facts.addColumn(tableColumn{s.fact, column})
	}
}

// hasAlias reports whether name selects s under some server setting.
func hasAlias(s *rowSource, name string) bool {
	return slices.ContainsFunc(s.aliases, func(alias string) bool {
		return strings.EqualFold(alias, name) || (!isASCII(alias) || !isASCII(name)) && foldName(alias) == foldName(name)
	})
}
