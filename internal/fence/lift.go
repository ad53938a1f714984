package fence

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// StartEtcd gives etcd its replicas back, and does not wait for them.
func (f *Fence) StartEtcd(ctx context.Context) error {
	cluster, err := f.beginLifting(ctx, func(m *Mark) { m.EtcdStopped = false })
	if err != nil {
		return err
	}
	return f.undo(ctx, etcdSets(cluster.ControlPlane()))
}

// Start is StartEtcd, and then does the same for the other workloads.
// HyperShift and Cluster API stay paused.
func (f *Fence) Start(ctx context.Context) error {
	if err := f.StartEtcd(ctx); err != nil {
		return err
	}
	cluster, err := f.beginLifting(ctx, func(m *Mark) { m.Stopped, m.Move = time.Time{}, MoveState{} })
	if err != nil {
		return err
	}
	if err := f.dropLeases(ctx, cluster.ControlPlane()); err != nil {
		return err
	}
	return f.undo(ctx, workloads(cluster.ControlPlane()))
}

// dropLeases deletes the Leases of the Pods that the fence has stopped. Cluster API
// leaves its own behind, and its next Pod would wait over two minutes for that.
func (f *Fence) dropLeases(ctx context.Context, controlPlane string) error {
	pods, err := f.Client.All(ctx, hypershift.Pods, controlPlane)
	if _, running := Running(pods); err != nil || len(running) > 0 {
		return err
	}
	return f.each(ctx, []group{{resource: hypershift.Leases, namespace: controlPlane}},
		func(lease *unstructured.Unstructured, _ group) error {
			return f.Client.Remove(ctx, ordering.IDOf(lease))
		})
}

// What to say of an object that DeletedSince returns.
const (
	DeletedMessage = "was deleted under the fence. Lifting the fence completes that, " +
		"which terminates any instances that belong to it"
	DeletedRemedy = "if that is wanted, give --finish-deletions; to keep the instances, run retire with --abandon, " +
		"and then restore"
)

// DeletedSince returns the objects whose deletion only the fence holds up.
func (f *Fence) DeletedSince(ctx context.Context) (deleted []ordering.ID, err error) {
	cluster, _, err := f.Read(ctx)
	if err != nil {
		return nil, err
	}
	err = f.each(ctx, guards(cluster), func(obj *unstructured.Unstructured, _ group) error {
		if m, _ := Of(obj); m != nil && !m.Deleting && obj.GetDeletionTimestamp() != nil {
			deleted = append(deleted, ordering.IDOf(obj))
		}
		return nil
	})
	return deleted, err
}

// Lift is Start, and then puts back all the rest. It also clears what is left
// of a fence whose HostedCluster has lost its mark.
func (f *Fence) Lift(ctx context.Context) error {
	if err := f.Start(ctx); err != nil {
		return err
	}
	cluster, m, err := f.Read(ctx)
	if err != nil {
		return err
	}
	if deleted, err := f.DeletedSince(ctx); err != nil {
		return err
	} else if len(deleted) > 0 && !f.FinishDeletions {
		return fmt.Errorf("%s %s; %s", deleted[0], DeletedMessage, DeletedRemedy)
	}
	// From the top down, or HyperShift would copy a pause onto what is lifted. The
	// pools go first, while Cluster API is paused as a whole: it would copy a
	// MachineDeployment's mark over that of its MachineSet.
	if err := f.undo(ctx, poolGuards(cluster)); err != nil {
		return err
	}
	if m != nil {
		if err := f.edit(ctx, cluster.Unstructured, func(obj *unstructured.Unstructured, m *Mark) {
			m.putBack(obj)
		}); err != nil {
			return err
		}
	}
	if err := f.undo(ctx, planeGuards(cluster)); err != nil {
		return err
	}
	// The Deployment controller copies a Deployment's annotations to its ReplicaSets, and leaves them.
	err = f.each(ctx, []group{{resource: replicaSets, namespace: cluster.ControlPlane()}},
		func(set *unstructured.Unstructured, _ group) error {
			return f.Client.Edit(ctx, set, func(obj *unstructured.Unstructured) { kube.Unannotate(obj, Annotation) })
		})
	if err != nil {
		return err
	}
	return f.Client.TryEdit(ctx, cluster.Unstructured, Undo)
}

// beginLifting makes the HostedCluster's mark claim less, before it turns false.
func (f *Fence) beginLifting(ctx context.Context, change func(*Mark)) (hypershift.Cluster, error) {
	cluster, m, err := f.Read(ctx)
	switch {
	case err != nil:
		return cluster, err
	case cluster.GetDeletionTimestamp() != nil:
		return cluster, fmt.Errorf("HostedCluster %s is being deleted, "+
			"and only the fence keeps that from destroying its machines; %s",
			f.Cluster, HowToOutliveDeletion(f.Cluster.String()))
	case m == nil:
		return cluster, nil
	case m.For == Retire:
		return cluster, fmt.Errorf("HostedCluster %s is partly removed, and cannot start again; finish that %s",
			f.Cluster, report.HowToRemove())
	}
	return cluster, f.edit(ctx, cluster.Unstructured, func(_ *unstructured.Unstructured, m *Mark) { change(m) })
}

func (f *Fence) undo(ctx context.Context, groups []group) error {
	slices.Reverse(groups)
	return f.each(ctx, groups, func(obj *unstructured.Unstructured, _ group) error {
		return f.Client.TryEdit(ctx, obj, Undo)
	})
}

// Objects returns the objects that a whole fence changes, and those of them
// that carry a mark or its label now.
func (f *Fence) Objects(ctx context.Context) (all, marked []ordering.ID, err error) {
	cluster, _, err := f.Read(ctx)
	if err != nil {
		return nil, nil, err
	}
	groups := slices.Concat(f.pauses(cluster), workloads(cluster.ControlPlane()), etcdSets(cluster.ControlPlane()))
	err = f.each(ctx, groups, func(obj *unstructured.Unstructured, _ group) error {
		all = append(all, ordering.IDOf(obj))
		if IsFenced(obj) || HasLabel(obj) {
			marked = append(marked, ordering.IDOf(obj))
		}
		return nil
	})
	return all, marked, err
}
