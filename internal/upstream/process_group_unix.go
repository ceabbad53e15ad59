//go:build unix

package upstream

import (
	"errors"
	"io"
	"os/exec"
	"os/user"
	"strconv"
	"sync"
	"syscall"
)

// A processGroup is a server's process and its descendants.
//
// The group leader is a shell that kills the group when the gateway's end of its stdin pipe closes. The server
// therefore ends even if the gateway gets SIGKILL, and the group id cannot be reused while the gateway holds it.
type processGroup struct {
	leader *exec.Cmd
	kill   func()
}

func startProcessGroup(cmd *exec.Cmd) (*processGroup, error) {
	leader := exec.Command("/bin/sh", "-c", "trap '' TERM; read _; kill -s KILL 0")
	leader.Env, leader.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	leaderStdin, err := leader.StdinPipe()
	if err == nil {
		err = leader.Start()
	}
	if err != nil {
		return nil, err
	}
	g := &processGroup{leader: leader}
	g.kill = sync.OnceFunc(func() { g.killAndReap(leaderStdin) })
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, leader.Process.Pid
	if err := cmd.Start(); err != nil {
		g.kill()
		return nil, err
	}
	return g, nil
}

func (g *processGroup) requestTermination() { _ = syscall.Kill(-g.leader.Process.Pid, syscall.SIGTERM) }

func (g *processGroup) killAndReap(leaderStdin io.Closer) {
	_ = syscall.Kill(-g.leader.Process.Pid, syscall.SIGKILL)
	leaderStdin.Close()
	_ = g.leader.Wait() // the error only reports the SIGKILL
}

// setProcessUser makes cmd run as the operating system account name, unless name is empty.
func setProcessUser(cmd *exec.Cmd, name string) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if name == "" {
		return nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		return err
	}
	uid, err1 := strconv.ParseUint(account.Uid, 10, 32)
	gid, err2 := strconv.ParseUint(account.Gid, 10, 32)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	cmd.Env = append(cmd.Env, "HOME="+account.HomeDir, "USER="+account.Username, "LOGNAME="+account.Username)
	return errors.Join(err1, err2)
}
