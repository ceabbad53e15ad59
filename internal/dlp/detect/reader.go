package detect

// A reader is the base of each type that parses one kind of structure. A reader finds a value and its context, and
// leaves the decision to the classifier. Readers start at a pattern's match, so text without one is never parsed.
type reader struct {
	*cursor
	classifier *classifier
	readers    *readerSet // for a structure inside this one
}

// A readerSet holds the readers of one scan.
type readerSet struct {
	keyValue   keyValueReader
	markup     markupReader
	yaml       yamlReader
	list       listReader
	labelList  labelListReader
	table      tableReader
	command    commandReader
	sibling    siblingReader
	snapshot   snapshotReader
	kubernetes kubernetesReader
	number     numberReader
}

func (set *readerSet) initializeReaders(c *classifier) {
	base := reader{cursor: &c.cursor, classifier: c, readers: set}
	set.keyValue.reader = base
	set.markup.reader = base
	set.yaml.reader = base
	set.list.reader = base
	set.labelList.reader = base
	set.table.reader = base
	set.command.reader = base
	set.sibling.reader = base
	set.snapshot.reader = base
	set.kubernetes.reader = base
	set.number.reader = base
}

// The following functions are the confirm functions of patterns that start a reader. They return an empty span,
// because the classifier adds the findings, for the detector that the whole key selects.

func visitKey(s *scanState, m span) span { return s.readers.keyValue.readKey(m) }

func visitRuleKey(s *scanState, m span) span { return s.readers.keyValue.readRuleKey(m) }

func visitSnapshotField(s *scanState, m span) span { return s.readers.snapshot.readSnapshotField(m) }

func visitHeading(s *scanState, m span) span { return s.readers.keyValue.readHeading(m) }

// newColumnTrigger returns the auxiliary detector that matches a label in the position of a heading, or before a list.
func newColumnTrigger() *Detector {
	const ends = `["'\x60]?(?:[,;]\S|[\r\n\t\])}<]| *[|│]|  |$|, ?["'\w]| ?[:=] ?[\[\r\n])`
	const (
		words    = `(?i:phone|mobile|\btel\b|\bfax|msisdn|card|ssns?\b|\bid[ _]?n(?:o|um))`
		hanWords = `(?:手机|电话|卡号|银行卡|身份证|证件号)`
	)
	return &Detector{
		regex:   `(?:` + words + `[\w .#]{0,10}|` + hanWords + `\p{Han}{0,3})` + ends,
		prefix:  words + `(?:[^"]|"[^:]|":[^"\d ]|": [^"\d])|` + hanWords, // omits the key of a string or number
		inWord:  true,
		confirm: visitHeading,
	}
}
