package query

import "os"

// progressStep is the number of bytes between two calls of a ProgressFunc within a file.
const progressStep = 4 << 20

// A ProgressFunc receives the number of bytes that a command has read or skipped, and the total.
type ProgressFunc func(doneBytes, totalBytes int64)

// A progressMeter tracks the position in a list of files. A nil *progressMeter does nothing.
type progressMeter struct {
	report                    ProgressFunc
	remainingSizes            []int64 // the first is that of the current file
	finishedBytes, totalBytes int64
	fileBytes                 int64 // read from the current file
}

func newProgressMeter(files []string, report ProgressFunc) *progressMeter {
	if report == nil {
		return nil
	}
	m := &progressMeter{report: report, remainingSizes: make([]int64, len(files))}
	for i, file := range files {
		if info, err := os.Stat(file); err == nil {
			m.remainingSizes[i] = info.Size()
			m.totalBytes += info.Size()
		}
	}
	return m
}

func (m *progressMeter) addLine(line []byte) {
	if m == nil {
		return
	}
	previous := m.fileBytes
	m.fileBytes += int64(len(line)) + 1
	if m.fileBytes/progressStep != previous/progressStep {
		m.report(m.finishedBytes+min(m.fileBytes, m.remainingSizes[0]), m.totalBytes)
	}
}

func (m *progressMeter) finishFile() {
	if m == nil {
		return
	}
	m.finishedBytes += m.remainingSizes[0]
	m.remainingSizes, m.fileBytes = m.remainingSizes[1:], 0
	m.report(m.finishedBytes, m.totalBytes)
}
