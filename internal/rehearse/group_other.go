//go:build !unix

package rehearse

import (
	"os"
	"os/exec"
)

// These let the other commands build. A rehearsal itself needs /bin/sh.

func inOwnGroup(*exec.Cmd) {}

func killGroup(leader *os.Process) { _ = leader.Kill() }
