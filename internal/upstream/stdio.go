package upstream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

const (
	// stopGracePeriod is the time that a process gets to exit after its stdin is closed, and again after SIGTERM.
	stopGracePeriod = 2 * time.Second
	// maxLogLine bounds a logged line. A longer one is replaced by overlongLinePlaceholder, since truncating it
	// could hide a secret from DLP.
	maxLogLine              = 64 << 10
	overlongLinePlaceholder = "(an overlong line)\n"
)

// A stdioProcess is a running stdio server.
type stdioProcess struct {
	*Resources
	output    *processLog
	token     string       // in the process's environment
	tokens    *tokenFilter // nil without a credential
	cmd       *exec.Cmd
	group     *processGroup
	stdin     *os.File
	stdout    *os.File
	stderr    *os.File
	lines     *bufio.Reader
	buf       *replyBuffer
	writeLock chan struct{} // held while a line is written
	exited    chan struct{}
	stop      func()
}

func (s *Resources) spawnProcess(cfg *config.Server, req *Request, output *processLog) (connection, error) {
	slot := s.Processes.GetAccount(req.User)
	if !slot.TryAcquire(1) {
		return nil, errNoProcess
	}
	p := &stdioProcess{
		Resources: s, output: output, buf: s.newReplyBuffer(req.User),
		token: getToken(cfg.Credential, req.Header), tokens: newTokenFilter(cfg.Credential, req.Header),
		writeLock: make(chan struct{}, 1), exited: make(chan struct{}),
	}
	p.buf.Pool, p.buf.tokens = nil, p.tokens
	if err := p.startCommand(cfg); err != nil {
		slot.Release(1)
		s.Log.Error("a server's command did not start", "server", cfg.ID, "error", err)
		return nil, NewFailure("The server's command did not start: %v.", err)
	}
	p.stop = sync.OnceFunc(p.stopProcess)
	logged := make(chan struct{})
	go func() {
		defer close(logged)
		p.logStderr()
	}()
	go func() {
		_ = p.cmd.Wait() // the exit status is in ProcessState
		p.group.kill()
		// A descendant that left the group could hold the pipes open for ever.
		_ = p.stdout.SetReadDeadline(time.Now().Add(stopGracePeriod))
		_ = p.stderr.SetReadDeadline(time.Now().Add(stopGracePeriod))
		slot.Release(1)
		select { // log the final stderr output, which may explain the exit, before reporting the exit
		case <-logged:
		case <-time.After(stopGracePeriod): // pipes on Windows have no deadlines
		}
		output.logDroppedCount()
		close(p.exited)
	}()
	return p, nil
}

func (p *stdioProcess) startCommand(cfg *config.Server) error {
	p.cmd = exec.Command(cfg.Command[0], cfg.Command[1:]...)
	p.cmd.Dir, p.cmd.Env = string(cfg.Dir), buildInheritedEnv()
	if err := setProcessUser(p.cmd, cfg.User); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Env)) {
		p.cmd.Env = append(p.cmd.Env, name+"="+string(cfg.Env[name]))
	}
	if p.token != "" {
		p.cmd.Env = append(p.cmd.Env, cfg.Credential.Env+"="+p.token)
	}
	// With explicit pipes, cmd.Wait neither closes them early nor waits for descendants.
	childIn, stdin, err1 := os.Pipe()
	stdout, childOut, err2 := os.Pipe()
	stderr, childErr, err3 := os.Pipe()
	defer closeFiles(childIn, childOut, childErr)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = childIn, childOut, childErr
	err := errors.Join(err1, err2, err3)
	if err == nil {
		p.group, err = startProcessGroup(p.cmd)
	}
	if err != nil {
		closeFiles(stdin, stdout, stderr)
		return err
	}
	p.stdin, p.stdout, p.stderr, p.lines = stdin, stdout, stderr, bufio.NewReaderSize(stdout, 64<<10)
	return nil
}

func closeFiles(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}

func (p *stdioProcess) logStderr() {
	defer p.stderr.Close()
	lines := bufio.NewReaderSize(p.stderr, maxLogLine)
	var text []byte
	for {
		line, err := lines.ReadSlice('\n')
		for errors.Is(err, bufio.ErrBufferFull) {
			line = []byte(overlongLinePlaceholder)
			_, err = lines.ReadSlice('\n')
		}
		// Lines that were written together are redacted together, as a private key must be.
		text = append(text, line...)
		if lines.Buffered() == 0 || len(text) > maxLogLine || err != nil {
			p.tokens.maskTokens(text)
			p.output.writeText(text)
			text = nil
		}
		if err != nil {
			return
		}
	}
}

func (p *stdioProcess) writeMessage(ctx context.Context, req *Request) error {
	line := append(req.Message.Root.Append(nil), '\n')
	// In valid JSON a line break is only ever white space.
	for _, c := range []byte("\r\n") {
		for rest := line[:len(line)-1]; ; {
			i := bytes.IndexByte(rest, c)
			if i < 0 {
				break
			}
			rest[i], rest = ' ', rest[i:]
		}
	}
	select {
	case p.writeLock <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// The write continues after ctx is done, because a partial line would corrupt the next message.
	written := make(chan error, 1)
	attempt := chain.BeginWrite(ctx)
	go func() {
		byteCount, err := p.stdin.Write(line)
		if byteCount == 0 {
			attempt.MarkNotWritten()
		}
		<-p.writeLock
		written <- err
	}()
	select {
	case err := <-written:
		if err != nil {
			return p.closeAndGetExitError()
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *stdioProcess) readEvents() ([]Event, error) {
	for {
		p.buf.Reset()
		if err := p.readLine(); err != nil {
			p.buf.Reset()
			p.stdout.Close()
			if errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
				return nil, p.closeAndGetExitError()
			}
			return nil, p.newUnreadableMessageError(err)
		}
		events := p.decodeMessages(p.buf)
		line, dropReason := p.buf.Bytes()
		isMalformed := dropReason == nil && len(events) > 0 && events[0].Dropped != nil
		if isMalformed && (events[0].Dropped.ID == nil || isHeartbeat(line, events)) {
			if len(line) > maxLogLine {
				line = []byte(overlongLinePlaceholder)
			}
			p.output.writeText(line) // log output on stdout
			continue
		}
		return events, nil
	}
}

func (p *stdioProcess) readLine() error {
	for {
		part, err := p.lines.ReadSlice('\n')
		if _, err := p.buf.Write(bytes.TrimSuffix(part, []byte("\n"))); err != nil {
			return err
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

func (p *stdioProcess) closeAndGetExitError() error {
	p.close()
	return NewFailure("The server's process ended (%v) before it answered.", p.cmd.ProcessState)
}

func (p *stdioProcess) close() { p.stop() }

// stopProcess closes stdin, then terminates and finally kills the process group, with stopGracePeriod between the
// steps. It returns after the process has exited.
func (p *stdioProcess) stopProcess() {
	p.stdin.Close()
	for _, sendSignal := range []func(){p.group.requestTermination, p.group.kill} {
		select {
		case <-p.exited:
			return
		case <-time.After(stopGracePeriod):
			sendSignal()
		}
	}
	<-p.exited
}
