// Command velero-plugin-for-hypershift is a Velero plugin when Velero starts
// it, and a command line when a person does.
package main

import (
	"os"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/cli"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/server"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/actions"
)

func main() {
	if !server.StartedByVelero() {
		os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	actions.Register(server.New()).Serve()
}
