package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// progressDelay is the run time before progress is first shown.
	progressDelay          = time.Second
	progressUpdateInterval = 200 * time.Millisecond
)

// A progressLine shows the progress of a long command on one line of a terminal.
type progressLine struct {
	terminal    io.Writer // nil if standard error is not a terminal
	label       string
	nextUpdate  time.Time
	shownWidth  int
	flushOutput func() error // completes the output's last line, which an update would overwrite
}

func (e *commandEnv) newProgressLine(label string) *progressLine {
	p := &progressLine{label: label, nextUpdate: time.Now().Add(progressDelay), flushOutput: func() error { return nil }}
	if e.isInTerminal() {
		p.terminal = e.stderr
	}
	return p
}

// updateProgress is a query.ProgressFunc.
func (p *progressLine) updateProgress(doneBytes, totalBytes int64) {
	if p.terminal == nil || totalBytes == 0 || time.Now().Before(p.nextUpdate) {
		return
	}
	_ = p.flushOutput() // the command's final flush returns the error
	p.eraseLine()
	p.shownWidth, _ = fmt.Fprintf(p.terminal, "%s: %d%% of %s", p.label, 100*doneBytes/totalBytes, humanize.IBytes(uint64(totalBytes)))
	p.nextUpdate = time.Now().Add(progressUpdateInterval)
}

func (p *progressLine) eraseLine() {
	if p.shownWidth > 0 {
		fmt.Fprintf(p.terminal, "\r%s\r", strings.Repeat(" ", p.shownWidth))
		p.shownWidth = 0
	}
}

// wrapOutput returns a writer to out that first erases the progress, because both can be the same terminal.
func (p *progressLine) wrapOutput(out io.Writer) io.Writer { return progressErasingWriter{p, out} }

type progressErasingWriter struct {
	progress *progressLine
	out      io.Writer
}

func (w progressErasingWriter) Write(data []byte) (int, error) {
	w.progress.eraseLine()
	return w.out.Write(data)
}
