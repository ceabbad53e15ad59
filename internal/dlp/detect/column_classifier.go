package detect

import "bytes"

// A column is one of a table, with a heading that says something of its cells.
type column struct {
	index int
	assignment
}

// classifyColumns returns the columns whose headings have a role.
func (c *classifier) classifyColumns(headings []span, outer int) (columns []column) {
	for i, heading := range headings {
		if class := c.classifyHeading(heading); class.role != noRole {
			columns = append(columns, column{i, assignment{key: heading, keyClass: class, syntax: cellSyntax, outer: outer}})
		}
	}
	return columns
}

// classifyHeading classifies heading as a key, or else as a label. The role is noRole if no detector takes it.
func (c *classifier) classifyHeading(heading span) keyClass {
	if heading.Empty() || heading.Len() > maxKeyLen {
		return keyClass{}
	}
	name, _, _ := bytes.Cut(c.decodeSpan(heading), []byte("("))
	class := c.classifyName(name)
	if class.role == noRole {
		var label labelInfo
		c.readLabel(heading.End, &label)
		class.role = label.role
	}
	if class.role != ruleKey && c.scanner.byRole[class.role] == nil {
		return keyClass{}
	}
	return class
}

// classifyRow classifies each of cells that is in one of columns.
func (c *classifier) classifyRow(columns []column, cells []span) {
	for _, col := range columns {
		if col.index >= len(cells) {
			return
		}
		c.classifyItem(col.assignment, cells[col.index])
	}
}

// classifyItem classifies a cell or a list item, which may be quoted.
func (c *classifier) classifyItem(a assignment, item span) {
	c.Checkpoint()
	value := c.trimQuotes(item, a.outer)
	switch {
	case value.Empty():
	case a.role < password:
		d := c.scanner.byRole[a.role]
		if m := d.pattern.FindMatchAt(&c.Text, value.Start); !m.Empty() && m.End <= value.End {
			c.columnRole = a.role
			if m = d.confirm(c.search, m); !m.Empty() {
				c.addFinding(d, m)
			}
			c.columnRole = noRole
		}
	case value == item && nullWords.has(c.decodeSpan(value)) && (a.role != field || toLower(c.getCharAt(value.Start)) == 'n'):
	default:
		c.classifyValue(a, value, true)
	}
}

// classifyCaption classifies the caption of a form field by its longest leading words that are a key or a label, so
// that "Password (required)" is a password.
func (c *classifier) classifyCaption(caption span) keyClass {
	for caption.Len() <= maxKeyLen && !caption.Empty() {
		if class := c.classifyHeading(caption); class.role != noRole {
			return class
		}
		caption.End = caption.Start + bytes.LastIndexByte(c.Raw[caption.Start:caption.End], ' ')
	}
	return keyClass{}
}
