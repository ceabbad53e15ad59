package keyword

// A gapState is a state of the automaton that matches a gap: the white space and SQL comments between two words of a
// keyword.
type gapState uint8

const (
	stateLiteral        gapState = iota // not in a gap
	stateAfterDash                      // after -
	stateAfterSlash                     // after /
	stateAfterStar                      // after *, which may close MySQL's /*! ... */
	stateLineComment                    // in -- or #
	stateCommentStart                   // after /*
	stateVersionComment                 // after /*! and any digits; MySQL executes the content
	stateBlockComment                   // in /*
	stateBlockStar                      // in /*, after *
	stateBlockSlash                     // in /*, after /
	stateNestedComment                  // in a nested comment, which any */ may end
	stateNestedStar                     // in a nested comment, after *
	stateInGap                          // in a gap, outside any comment
	stateRejected                       // the character cannot be part of the gap
)

// getNextStates returns the states that follow s on r. An unused result is stateRejected.
func (s gapState) getNextStates(r rune) (gapState, gapState) {
	switch s {
	case stateInGap:
		return getGapStartState(r), stateRejected
	case stateAfterDash:
		return selectState(r == '-', stateLineComment, stateRejected), stateRejected
	case stateAfterSlash:
		return selectState(r == '*', stateCommentStart, stateRejected), stateRejected
	case stateAfterStar:
		return selectState(r == '/', stateInGap, stateRejected), stateRejected
	case stateLineComment:
		return selectState(r == '\n' || r == '\r', stateInGap, stateRejected),
			selectState(r == '\n', stateRejected, stateLineComment) // databases differ on CR
	case stateVersionComment:
		return selectState('0' <= r && r <= '9', stateVersionComment, stateRejected), getGapStartState(r)
	case stateNestedComment, stateNestedStar:
		return selectState(r == '*', stateNestedStar, stateNestedComment),
			selectState(s == stateNestedStar && r == '/', stateInGap, stateRejected)
	}
	switch r {
	case '*':
		return selectState(s == stateBlockSlash, stateNestedStar, stateBlockStar), stateRejected
	case '/':
		return selectState(s == stateBlockStar, stateInGap, stateBlockSlash), stateRejected
	}
	return stateBlockComment, selectState(s == stateCommentStart && r == '!', stateVersionComment, stateRejected)
}

func getGapStartState(r rune) gapState {
	switch r {
	case ' ', '\n', '\r':
		return stateInGap
	case '-':
		return stateAfterDash
	case '#':
		return stateLineComment
	case '/':
		return stateAfterSlash
	case '*':
		return stateAfterStar
	}
	return stateRejected
}

func selectState(condition bool, yes, no gapState) gapState {
	if condition {
		return yes
	}
	return no
}
