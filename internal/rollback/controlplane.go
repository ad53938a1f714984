package rollback

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (r *Rollback) repairOwner() autorepair.Owner {
	return autorepair.Owner{Kind: autorepair.ByRollback, Namespace: r.Cluster.Namespace, Name: r.Cluster.Name}
}

func (r *Rollback) holdRepair(ctx context.Context) error {
	return autorepair.Hold(ctx, r.Client, r.cluster.ControlPlane(), r.repairOwner(), time.Now())
}

func (r *Rollback) stopWriters(ctx context.Context) error { return r.fence().Stop(ctx) }

func (r *Rollback) startWriters(ctx context.Context) error {
	if err := r.fence().Start(ctx); err != nil {
		return err
	}
	err := r.Until(ctx, func(ctx context.Context) (string, error) {
		pods, err := r.Client.All(ctx, hypershift.Pods, r.cluster.ControlPlane(),
			client.MatchingLabels{"app": "kube-apiserver"})
		ready := slices.ContainsFunc(pods, func(pod *unstructured.Unstructured) bool {
			return hypershift.ConditionOf(pod, "Ready").True()
		})
		// With no Pod to scale up, it is HyperShift that has to make one.
		if scaled, findErr := r.runsAPIServer(ctx); ready || r.record.Undo || !scaled {
			return "", cmp.Or(err, findErr)
		}
		return "kube-apiserver to be ready", err
	})
	r.record.Serving = time.Now().UTC()
	return err
}

func (r *Rollback) runsAPIServer(ctx context.Context) (bool, error) {
	deployment, err := r.Client.Find(ctx,
		ordering.NewID(hypershift.Deployments, r.cluster.ControlPlane(), "kube-apiserver"))
	return deployment != nil && hypershift.Int(deployment, "spec", "replicas") > 0, err
}

func (r *Rollback) liftFence(ctx context.Context) error { return r.fence().Lift(ctx) }

func (r *Rollback) awaitNodes(ctx context.Context) error {
	var nodes autorepair.Progress
	err := r.Until(ctx, func(ctx context.Context) (waitingFor string, err error) {
		nodes, err = autorepair.LiftReady(ctx, r.Client, r.cluster.ControlPlane(), r.repairOwner(),
			r.record.Serving, time.Now())
		if nodes.Done() {
			return "", err
		}
		return "the nodes: " + nodes.String(), err
	})
	if err != nil {
		return err
	}
	for _, machine := range nodes.Lost {
		r.record.Findings.On(report.RollbackLosesNode, ordering.IDOf(machine.Unstructured),
			"has no Ready Node: "+machine.Node.Why,
			"restart its kubelet at once, or let auto-repair replace it")
	}
	return nil
}
