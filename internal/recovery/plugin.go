package recovery

import (
	"context"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// checkPlugin asks a Velero server for its plugins, as `velero plugin get` does.
// On a management cluster that was set up in a hurry ours is easily forgotten,
// and Velero alone would complete a restore that costs the nodes. which names
// the side, for a move.
func (s Site) checkPlugin(ctx context.Context, namespace, which string) (findings report.Findings) {
	server := "Velero in " + namespace + which
	request := &velerov1.ServerStatusRequest{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "hcp-dr-" + string(uuid.NewUUID())}}
	err := client.IgnoreAlreadyExists(s.Client.Create(ctx, request)) // Velero deletes it after a minute
	if err == nil {
		err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, s.Velero.StallTimeout, true, func(ctx context.Context) (bool, error) {
			err := s.Client.Get(ctx, client.ObjectKeyFromObject(request), request)
			return request.Status.Phase == velerov1.ServerStatusRequestPhaseProcessed, err
		})
	}
	ours := func(plugin velerov1.PluginInfo) bool { return strings.HasPrefix(plugin.Name, hypershift.Prefix) }
	switch {
	case wait.Interrupted(err):
		findings.Add(report.PluginMissing, server, "did not answer within "+s.Velero.StallTimeout.String(), "see that it runs")
	case err != nil:
		findings.Add(report.TargetNotChecked, server, "may lack this plugin; it could not be asked: "+err.Error(), "look for "+hypershift.Prefix+" in `velero plugin get`")
	case !slices.ContainsFunc(request.Status.Plugins, ours):
		findings.Add(report.PluginMissing, server, "does not have this plugin, and without it a restore loses the nodes' tokens", "add it, as docs/install.md describes")
	}
	return findings
}

// checkPlugin asks each Velero once.
func (p *planner) checkPlugin(ctx context.Context, c *Cluster) {
	findings, _ := p.plugins.Get(c.restore.Namespace, func() (report.Findings, error) { // which returns no error
		return p.Site.checkPlugin(ctx, c.restore.Namespace, ""), nil
	})
	c.Findings = append(c.Findings, findings...)
}
