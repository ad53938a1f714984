// Package release lifts a restore's holds from a hosted cluster that is whole.
// A restore's last operation and verify --fix both go through it.
package release

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Plan is what can be released of a cluster, and why the rest cannot.
type Plan struct {
	// Release is in the order to apply.
	Release hold.Held
	// Missing keeps all of the cluster held. With allowNewNodes it is Waived instead.
	Missing, Waived report.Findings
	// Refusal keeps it held whatever the user allows.
	Refusal string
	// Orphans say which objects stay held or shielded for want of their owner.
	Orphans []string
	// Lost says which holds ended before the cluster was whole.
	Lost []string

	// hostless are the AgentMachines whose hosts were given up.
	hostless []*unstructured.Unstructured
	cluster  *live.Cluster
}

// Blocked reports whether the cluster stays held.
func (p Plan) Blocked() bool { return len(p.Missing) > 0 || p.Refusal != "" }

// Decide plans the release of a cluster, and writes nothing.
func Decide(c *live.Cluster, now time.Time, allowNewNodes bool) Plan {
	plan, held := Plan{cluster: c}, holdsIncludingUnmarked(c, now)
	if len(held) == 0 {
		return plan
	}
	if c.Exists() && c.Cluster.GetDeletionTimestamp() != nil {
		plan.Release = held // a hold would only hang the deletion
		return plan
	}
	restored := c.Restored()
	if last := held[len(held)-1].Hold; !last.Releasing.IsZero() && !held.Since().After(last.Releasing) {
		// Part of what the verdict rested on has gone with the holds that are lifted.
		plan.Lost = last.Lost
	} else {
		plan.Missing, plan.Refusal = missing(restored, held), refusal(c)
		plan.Lost = lost(c, held, now, !plan.Blocked())
	}
	if allowNewNodes {
		plan.Missing, plan.Waived = nil, plan.Missing
	}
	if c.NewHosts && !plan.Blocked() {
		for _, edge := range restored.LostHosts(restored.Object) {
			plan.hostless = append(plan.hostless, c.Object(edge.From).DeepCopy())
		}
	}
	for _, o := range held {
		switch orphan := orphaned(restored, o); {
		case o.GetDeletionTimestamp() != nil:
			plan.Release = append(plan.Release, o)
		case plan.Blocked():
		case orphan == "":
			plan.Release = append(plan.Release, o)
		case !slices.Contains(plan.Orphans, orphan):
			plan.Orphans = append(plan.Orphans, orphan)
		}
	}
	return plan
}

// missing judges all of a cluster that the restore created, and of a live one
// only the pools that it brought back.
func missing(v *hosted.View, held hold.Held) report.Findings {
	var findings report.Findings
	judged := map[string]bool{}
	for _, o := range held {
		switch resource := o.ID().GroupResource; {
		case !v.Exists(), resource == hypershift.HostedClusters, resource == hypershift.HostedControlPlanes:
			return v.Whole().Errors()
		case resource == hypershift.Clusters, resource == hypershift.AgentClusters, o.GetDeletionTimestamp() != nil:
		case resource == hypershift.AgentMachines && !v.Has(v.InPlane(hypershift.Machines, o.GetName())):
		default:
			judged[poolOf(v, o)] = true
		}
	}
	for pool := range judged {
		findings = append(findings, v.PoolWhole(pool)...)
	}
	return findings.Errors()
}

func poolOf(v *hosted.View, o hold.Object) string {
	switch o.ID().GroupResource {
	case hypershift.NodePools:
		return o.GetName()
	case hypershift.AgentMachines:
		return hosted.PoolOf(v.Object(v.InPlane(hypershift.Machines, o.GetName())))
	}
	return hosted.PoolOf(o.Unstructured)
}

func refusal(c *live.Cluster) string {
	if c.Fenced {
		return "it is fenced; run `" + report.Program() + " unfence` first"
	}
	if c.Exists() {
		if backup, unfilled := c.Cluster.GetAnnotations()[hypershift.FillAnnotation]; unfilled {
			return "the volumes of its etcd are still to be filled; restore backup " + backup +
				" again to finish filling them"
		}
	}
	return ""
}

// orphaned returns why an object must stay held, or "". HyperShift's janitor
// deletes a Secret whose NodePool or HostedCluster is missing.
func orphaned(v *hosted.View, o hold.Object) string {
	resource := o.ID().GroupResource
	if resource != hypershift.NodePools && resource != hypershift.Secrets {
		return ""
	}
	if !v.Exists() {
		return fmt.Sprintf("%s is missing, so its NodePools stay held and their Secrets shielded", v.ID)
	}
	name := poolOf(v, o)
	if _, exists := v.Pool(name); !exists && name != "" && !v.WasDeleted(name) {
		return fmt.Sprintf("%s is missing, so its token and user-data Secrets in %s stay shielded", v.PoolID(name),
			v.ControlPlane)
	}
	return ""
}
