package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// completionTimeout keeps a cluster that is down from freezing the shell. On a
// slow link, --request-timeout lengthens it.
func (c *connection) completionTimeout() time.Duration {
	given, _ := clientcmd.ParseTimeout(c.overrides.Timeout) // open reports a bad one
	return cmp.Or(given, 3*time.Second)
}

// completeFromCluster offers nothing if the cluster does not answer.
func (c *connection) completeFromCluster(cmd *cobra.Command, typed string, names func(context.Context) []string) []string {
	answer := make(chan []string, 1)
	// Discovery takes no context, so the deadline is kept from outside.
	go func() {
		if c.open() != nil {
			close(answer)
			return
		}
		answer <- names(cmd.Context())
	}()
	select {
	case all := <-answer:
		return startingWith(typed, all)
	case <-time.After(c.completionTimeout()):
		return nil
	}
}

func startingWith(typed string, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, typed) || report.Clean(name) != name
	})
}

// completeBackups leaves the shell to offer files where no backup matches.
func (c *connection) completeBackups(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	if strings.ContainsAny(typed, "/~") || strings.HasPrefix(typed, ".") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return c.completeFromCluster(cmd, typed, func(ctx context.Context) (names []string) {
		all, _ := c.velero.List(ctx)
		for _, backup := range all {
			names = append(names, backup.Name)
		}
		return names
	}), cobra.ShellCompDirectiveDefault
}

func (c *connection) completeClusters(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return c.completeFromCluster(cmd, typed, func(ctx context.Context) (names []string) {
		all, _ := c.client.AllMetadata(ctx, hypershift.HostedClusters, "")
		for _, cluster := range all {
			names = append(names, hypershift.Cluster{Unstructured: cluster}.Key())
		}
		return names
	}), cobra.ShellCompDirectiveNoFileComp
}

func (c *connection) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	config, _ := c.config().RawConfig()
	return startingWith(typed, slices.Sorted(maps.Keys(config.Contexts))), cobra.ShellCompDirectiveNoFileComp
}

// firstArgument completes a command's one argument, and nothing after it.
func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}
