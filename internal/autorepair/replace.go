package autorepair

import (
	"context"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Cluster API would wait for Pods to leave a node that is gone, and for its volumes.
var skipDraining = []string{
	"machine." + hypershift.ClusterAPIGroup + "/exclude-node-draining",
	"machine." + hypershift.ClusterAPIGroup + "/exclude-wait-for-node-volume-detach",
}

func (m Machine) isRestored() bool { return m.GetLabels()[velerov1.RestoreNameLabel] != "" }

// Replaceable returns the Machines that came from a backup, and whose instances are gone. A health check
// leaves three or more of them in a pool for good. Silence counts only with vouched, a person's word.
func Replaceable(cluster hypershift.Cluster, machines []Machine, vouched bool, now time.Time) (lost []Machine) {
	available := hypershift.ConditionOf(cluster.Unstructured, "Available")
	if !available.True() {
		return nil
	}
	up := parseTime(available.LastTransitionTime)
	for _, m := range machines {
		silent := (m.Node.State == NodeNotReady || m.Node.State == NodeGone) && now.Sub(up) >= NodeSettleTime
		// Cluster API deletes a Machine's Node only if it has found that.
		lookedFor := hypershift.String(m.Unstructured, "status", "nodeRef", "name") != "" ||
			now.Sub(later(up, m.GetCreationTimestamp().Time)) >= NodeSettleTime
		if m.isRestored() && lookedFor && (m.Node.Vanished || vouched && silent) {
			lost = append(lost, m)
		}
	}
	return lost
}

// FindReplaceable is Replaceable for a cluster whose Machines are yet to be read.
func FindReplaceable(ctx context.Context, c *kube.Client, cluster hypershift.Cluster, vouched bool) ([]Machine, error) {
	now := time.Now()
	machines, err := readMachines(ctx, c, cluster.ControlPlane(), time.Time{}, now)
	return Replaceable(cluster, machines, vouched, now), err
}

// Replace deletes a Machine, so that its MachineSet makes a new one.
func (m Machine) Replace(ctx context.Context, c *kube.Client) error {
	if err := m.noteLost(ctx, c); err != nil {
		return err
	}
	err := c.Edit(ctx, m.Unstructured, func(obj *unstructured.Unstructured) {
		for _, key := range skipDraining {
			kube.Annotate(obj, key, "true")
		}
	})
	if err != nil {
		return err
	}
	return c.Remove(ctx, ordering.IDOf(m.Unstructured))
}

// noteLost lets verify tell this Machine's end from the loss of a sound node.
func (m Machine) noteLost(ctx context.Context, c *kube.Client) error {
	name, named := hypershift.ParseName(m.GetAnnotations()[hypershift.NodePoolAnnotation])
	if !named {
		return nil
	}
	return c.FindAndEdit(ctx, ordering.NewID(hypershift.NodePools, name.Namespace, name.Name),
		func(obj *unstructured.Unstructured) {
			if lost := (hypershift.Pool{Unstructured: obj}).LostMachines(); !slices.Contains(lost, m.GetName()) {
				kube.Annotate(obj, hypershift.LostAnnotation, strings.Join(append(lost, m.GetName()), ","))
			}
		})
}

// noteVanished goes before the end of a hold, after which a health check may replace such Machines at once.
func noteVanished(ctx context.Context, c *kube.Client, machines []Machine) error {
	for _, m := range machines {
		if m.Node.Vanished && m.isRestored() {
			if err := m.noteLost(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}
