package fence

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// operatorGrace is how long HyperShift's controllers get to say that they have
// seen the pause. One that is down never will, and sees it when it starts.
const operatorGrace = 20 * time.Second

// Fence is the fence of one hosted cluster. The stages go Pause, Stop, StopEtcd,
// and back by StartEtcd, Start, Lift. Each can be run again, and each waits for
// as long as its context allows.
type Fence struct {
	Client *kube.Client
	// Cluster names the HostedCluster.
	Cluster types.NamespacedName
	// For is noted when the fence is first placed.
	For Purpose
	// FinishDeletions lets Lift go ahead although that completes a deletion begun under the fence.
	FinishDeletions bool
	job.Pace
}

// Read returns the HostedCluster and its mark, which is nil if it has none.
func (f *Fence) Read(ctx context.Context) (hypershift.Cluster, *Mark, error) {
	obj, err := f.Client.Find(ctx, ordering.NewID(hypershift.HostedClusters, f.Cluster.Namespace, f.Cluster.Name))
	if err != nil {
		return hypershift.Cluster{}, nil, err
	}
	if obj == nil {
		return hypershift.Cluster{}, nil, fmt.Errorf("HostedCluster %s does not exist on this management cluster", f.Cluster)
	}
	m, err := Of(obj)
	return hypershift.Cluster{Unstructured: obj}, m, err
}

// Note changes the HostedCluster's mark, and gives it one if it has none.
func (f *Fence) Note(ctx context.Context, change func(*Mark)) error {
	cluster, _, err := f.Read(ctx)
	if err != nil {
		return err
	}
	return f.edit(ctx, cluster.Unstructured, func(_ *unstructured.Unstructured, m *Mark) { change(m) })
}

// edit changes an object and its mark in one write.
func (f *Fence) edit(
	ctx context.Context, obj *unstructured.Unstructured, change func(*unstructured.Unstructured, *Mark),
) error {
	return f.Client.TryEdit(ctx, obj, func(obj *unstructured.Unstructured) error {
		m, err := Of(obj)
		if err == nil {
			m = cmp.Or(m, &Mark{Since: now(), For: cmp.Or(f.For, Manual), Deleting: obj.GetDeletionTimestamp() != nil})
			change(obj, m)
			m.write(obj)
		}
		return err
	})
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// place makes the groups' changes, and reports whether any had to be made.
func (f *Fence) place(ctx context.Context, groups []group) (changed bool, err error) {
	err = f.each(ctx, groups, func(obj *unstructured.Unstructured, g group) error {
		before := obj.GetResourceVersion()
		err := f.edit(ctx, obj, func(obj *unstructured.Unstructured, m *Mark) { m.apply(obj, g.changes) })
		changed = changed || obj.GetResourceVersion() != before
		return err
	})
	return changed, err
}

func (f *Fence) pauses(cluster hypershift.Cluster) []group {
	itself := func(obj *unstructured.Unstructured) bool { return obj.GetName() == f.Cluster.Name }
	return append(guards(cluster),
		group{hypershift.HostedClusters, f.Cluster.Namespace, itself,
			[]field{pausedUntil, cloudCleanup, awsDocuments, gcpDocuments}})
}

// Pause pauses HyperShift and Cluster API for this cluster, and takes away what
// would let a deletion destroy machines or cloud resources. Every Pod runs on.
func (f *Fence) Pause(ctx context.Context) error {
	// The HostedCluster's mark comes first and goes last, so no other is ever alone.
	if err := f.Note(ctx, func(*Mark) {}); err != nil {
		return err
	}
	changes := 0
	return f.until(ctx, func(ctx context.Context) (string, error) {
		cluster, m, err := f.Read(ctx)
		if err != nil {
			return "", err
		}
		if changed, err := f.place(ctx, f.pauses(cluster)); changed || err != nil {
			if changes++; changes > 3 {
				return "the pause to hold; something, such as GitOps, keeps undoing it", err
			}
			return "the pause to hold", err
		}
		planes, err := f.Client.All(ctx, hypershift.HostedControlPlanes, cluster.ControlPlane())
		for _, obj := range append(planes, cluster.Unstructured) {
			if m != nil && m.Stopped.IsZero() && time.Since(m.Since) < operatorGrace &&
				hypershift.ConditionOf(obj, "ReconciliationActive").True() {
				return "HyperShift to see the pause on the " + obj.GetKind(), err
			}
		}
		return "", err
	})
}

// Stop is Pause, and then stops every workload but etcd. When it returns, no
// Pod that could write to etcd is left.
func (f *Fence) Stop(ctx context.Context) error {
	if err := f.Pause(ctx); err != nil {
		return err
	}
	ran := false
	err := f.stop(ctx, workloads, func(_, others []string) ([]string, error) {
		if ran || len(others) == 0 {
			return others, nil
		}
		// Noted before they are stopped, or a run that is killed would leave no trace of them.
		ran = true
		return others, f.Note(ctx, func(m *Mark) {
			if !m.Stopped.IsZero() {
				m.noteWriters()
			}
		})
	})
	if err != nil {
		return err
	}
	return f.Note(ctx, func(m *Mark) {
		if m.Stopped.IsZero() || ran && now().After(m.Stopped) {
			m.noteWriters()
		}
	})
}

// StopEtcd is Stop, and then stops etcd. Its volumes stay.
func (f *Fence) StopEtcd(ctx context.Context) error {
	if err := f.Stop(ctx); err != nil {
		return err
	}
	if err := f.stop(ctx, etcdSets, func(etcd, _ []string) ([]string, error) { return etcd, nil }); err != nil {
		return err
	}
	return f.Note(ctx, func(m *Mark) { m.EtcdStopped = true })
}

// stop scales workloads down until one look finds nothing to change and no Pod.
// pick returns the Pods to wait for.
func (f *Fence) stop(
	ctx context.Context, groups func(string) []group, pick func(etcd, others []string) ([]string, error),
) error {
	cluster, _, err := f.Read(ctx)
	if err != nil {
		return err
	}
	return f.until(ctx, func(ctx context.Context) (string, error) {
		pods, err := f.Client.All(ctx, hypershift.Pods, cluster.ControlPlane())
		if err != nil {
			return "", err
		}
		left, err := pick(Running(pods))
		if err != nil {
			return "", err
		}
		changed, err := f.place(ctx, append(f.pauses(cluster), groups(cluster.ControlPlane())...))
		switch {
		case len(left) > 0:
			return fmt.Sprintf("Pods in %s to end: %s", cluster.ControlPlane(), report.Some(left)), err
		case changed:
			return "the workloads in " + cluster.ControlPlane() + " to stay at 0 replicas", err
		}
		return "", err
	})
}

// until polls quickly by default, since the guest's API is down meanwhile.
func (f *Fence) until(ctx context.Context, look func(context.Context) (waitingFor string, err error)) error {
	return job.Pace{Progress: f.Progress, Poll: cmp.Or(f.Poll, 500*time.Millisecond)}.Until(ctx, look)
}
