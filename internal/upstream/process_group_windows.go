package upstream

import (
	"errors"
	"os/exec"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A processGroup is a server's process and its descendants, as a job object. Windows kills the job when its last
// handle closes, which includes a crash of the gateway.
type processGroup struct{ kill func() }

func startProcessGroup(cmd *exec.Cmd) (*processGroup, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	g := &processGroup{kill: sync.OnceFunc(func() { _ = windows.CloseHandle(job) })}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		_ = cmd.Process.WithHandle(func(handle uintptr) {
			err = windows.AssignProcessToJobObject(job,
				windows.Handle(handle))
		})
		if err != nil {
			err = errors.Join(err, cmd.Process.Kill(), cmd.Wait())
		}
	}
	if err != nil {
		g.kill()
		return nil, err
	}
	return g, nil
}

func (g *processGroup) requestTermination() { g.kill() }

func setProcessUser(_ *exec.Cmd, name string) error {
	if name != "" {
		return errors.New("user is not supported on Windows")
	}
	return nil
}
