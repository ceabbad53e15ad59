package sql

import (
	"reflect"
	"slices"
	"sync"
)

// A stepCounter bounds the work for one text. Past maxSteps it panics, which addReading recovers.
type stepCounter int

func (c *stepCounter) addSteps(count int) {
	if *c += stepCounter(count); *c > maxSteps {
		panic(errUnsupported)
	}
}

// A treeBuilder converts a parser's syntax tree to the common tree. It records kinds and functions directly in facts.
//
// It finds a node's children by reflection, so a field that a new parser release adds is still visited. A node type
// that the frontend neither converts nor lists as plain makes a query unreadable.
type treeBuilder struct {
	*textInterpretation
	*dialectParser
	stepCounter
	facts     *Facts
	statement *statement
	query     *query // the query that is being built

	isOutermost bool // the next SELECT produces the statement's result
	selectCount int  // the SELECT nodes of the statement
}

// addStatement adds the facts of s, and sets its remaining fields.
func (b *treeBuilder) addStatement(s *statement) {
	s.kind, s.effectiveKind = classifyStatement(s.tokens)
	b.facts.statements.addItem(s.kind)
	if s.effectiveKind != "DESCRIBE" {
		b.facts.statements.addItem(s.effectiveKind)
	}
	if s.kind == Unreadable {
		b.facts.MarkUnreadable()
	}
	b.statement, b.query, b.isOutermost, b.selectCount = s, &s.root, s.effectiveKind == kindSelect, 0
	b.visitNode(s.node)
	if queryKinds[s.effectiveKind] {
		b.checkSelectCount()
	} else {
		b.facts.addUtilityFacts(b.dialect, s)
	}
	switch {
	case queryKinds[s.kind]:
		s.limit = b.findLimit(b, s)
	case rowReturningKinds[s.kind]:
		s.limit.state = limitUnsupported
	}
	b.facts.addLimit(&s.limit)
	r := resolver{dialect: b.dialect, facts: b.facts, stepCounter: &b.stepCounter}
	r.resolveQuery(&s.root, nil, nil)
}

// checkSelectCount marks the SQL unreadable if the parser dropped a subquery.
func (b *treeBuilder) checkSelectCount() {
	if b.dialect == Postgres { // it allows "AS select"
		return
	}
	tokens, count := b.statement.tokens, 0
	for i := range tokens {
		if isKeyword(tokens, i, kindSelect) {
			count++
		}
	}
	if count > b.selectCount {
		b.facts.MarkUnreadable()
	}
}

// visitNode converts node, which is nil or a pointer to a struct of the parser.
func (b *treeBuilder) visitNode(node any) {
	value := reflect.ValueOf(node)
	if node == nil || value.IsNil() {
		return
	}
	b.addSteps(1)
	if b.convert(b, node) {
		return
	}
	layout := getLayout(value.Type().Elem())
	if !b.plainNodes[layout.name] && queryKinds[b.statement.effectiveKind] {
		b.facts.MarkUnreadable()
	}
	layout.visitChildren(value.Elem(), nil, b.visitNode)
}

// visitChildren visits the children of node, except those in the fields that the caller converts itself.
func (b *treeBuilder) visitChildren(node any, skippedFields ...string) {
	value := reflect.ValueOf(node).Elem()
	getLayout(value.Type()).visitChildren(value, skippedFields, b.visitNode)
}

// buildQuery returns a new query that fill has populated through b.query.
func (b *treeBuilder) buildQuery(fill func()) *query {
	outer, q := b.query, &query{}
	b.query = q
	fill()
	b.query = outer
	return q
}

// convertQuery returns a query that contains node.
func (b *treeBuilder) convertQuery(node any) *query {
	q := b.buildQuery(func() { b.visitNode(node) })
	if len(q.subqueries) == 1 && q.references == nil && q.sources == nil {
		return q.subqueries[0]
	}
	return q
}

// addSubquery adds a query that fill populates. fill receives whether the query produces the statement's result.
func (b *treeBuilder) addSubquery(fill func(isOutermost bool)) {
	isOutermost := b.isOutermost
	b.isOutermost = false
	q := b.buildQuery(func() { fill(isOutermost) })
	b.query.subqueries = append(b.query.subqueries, q)
}

// addBranch adds node as an operand of the current set operation.
func (b *treeBuilder) addBranch(node any, isOutermost bool) {
	b.isOutermost = isOutermost
	branch := b.convertQuery(node)
	b.query.branches, b.isOutermost = append(b.query.branches, branch), false
}

// recordSelect records a SELECT that is not a set operation.
func (b *treeBuilder) recordSelect(isOutermost, hasWhere bool) {
	b.selectCount++
	b.facts.statements.addItem(kindSelect)
	if isOutermost {
		b.facts.addWhere(hasWhere)
	}
}

// recordChange records an UPDATE or DELETE.
func (b *treeBuilder) recordChange(kind string, hasWhere bool) {
	b.facts.statements.addItem(kind)
	b.facts.addWhere(hasWhere)
}

func (b *treeBuilder) addCommonTable(name string, node any) {
	cte := &commonTable{name: name, query: b.convertQuery(node)}
	b.query.ctes = append(b.query.ctes, cte)
}

func (b *treeBuilder) addSource(s *rowSource) *rowSource {
	b.query.sources = append(b.query.sources, s)
	return s
}

func (b *treeBuilder) addDerivedTable(node any, alias string, isLateral bool) *rowSource {
	return b.addSource(&rowSource{query: b.convertQuery(node), aliases: []string{alias}, isLateral: isLateral})
}

// addWholeTable adds a table that is used as a whole, as in DROP TABLE or SELECT INTO.
func (b *treeBuilder) addWholeTable(s *rowSource) {
	s.isTarget = true
	if !metadataKinds[b.statement.effectiveKind] {
		s.columns = []string{Wildcard}
	}
	b.addSource(s)
}

// addJoinAlias makes alias a name of each source from index first on.
func (b *treeBuilder) addJoinAlias(first int, alias string) {
	b.addSteps(len(b.query.sources) - first)
	for _, s := range b.query.sources[first:] {
		s.aliases = append(s.aliases, alias)
	}
}

// initialReferenceCapacity is enough for the references of most queries.
const initialReferenceCapacity = 6

func (b *treeBuilder) addReference(r columnReference) {
	if b.query.references == nil {
		b.query.references = make([]columnReference, 0, initialReferenceCapacity)
	}
	b.query.references = append(b.query.references, r)
}

func (b *treeBuilder) addStar(qualifier string) {
	b.addReference(columnReference{qualifier: qualifier, isStar: true, isLocal: qualifier == ""})
}

// addJoinColumn adds a column of a USING clause.
func (b *treeBuilder) addJoinColumn(column string) {
	b.addReference(columnReference{column: column, isLocal: true})
}

func (b *treeBuilder) addOutputAlias(alias string) {
	if alias != "" {
		b.query.aliases = append(b.query.aliases, alias)
	}
}

// visitSortKey visits an item of a query's ORDER BY clause. isColumn is whether it is only a column name.
func (b *treeBuilder) visitSortKey(node any, isColumn bool) {
	count := len(b.query.references)
	b.visitNode(node)
	if isColumn && len(b.query.references) == count+1 {
		b.query.references[count].isSortKey = true
	}
}

// A nodeLayout lists the fields of a parser's struct that can contain nodes.
type nodeLayout struct {
	name   string
	fields []nodeField
}

type nodeField struct {
	name  string
	index int
}

// layouts caches a *nodeLayout for each reflect.Type. The parsers' types bound its size.
var layouts sync.Map

func getLayout(structType reflect.Type) *nodeLayout {
	if cached, isCached := layouts.Load(structType); isCached {
		return cached.(*nodeLayout)
	}
	layout := &nodeLayout{name: structType.Name()}
	for i := range structType.NumField() {
		if field := structType.Field(i); field.IsExported() && canContainNodes(field.Type) {
			layout.fields = append(layout.fields, nodeField{field.Name, i})
		}
	}
	layouts.Store(structType, layout)
	return layout
}

func canContainNodes(fieldType reflect.Type) bool {
	switch fieldType.Kind() {
	case reflect.Interface:
		return true
	case reflect.Pointer:
		return fieldType.Elem().Kind() == reflect.Struct
	case reflect.Slice:
		return canContainNodes(fieldType.Elem())
	case reflect.Struct:
		return len(getLayout(fieldType).fields) > 0
	default:
		return false
	}
}

func (l *nodeLayout) visitChildren(node reflect.Value, skippedFields []string, visit func(any)) {
	for _, field := range l.fields {
		if value := node.Field(field.index); !value.IsZero() && !slices.Contains(skippedFields, field.name) {
			visitValue(value, visit)
		}
	}
}

func visitValue(value reflect.Value, visit func(any)) {
	switch value.Kind() {
	case reflect.Slice:
		for i := range value.Len() {
			visitValue(value.Index(i), visit)
		}
	case reflect.Struct:
		visit(value.Addr().Interface())
	default:
		if !value.IsNil() {
			visit(value.Interface())
		}
	}
}
