package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// snapshotUse is how a cluster gets its snapshot.
type snapshotUse struct {
	fill.Decision
	stored *fill.Stored
	// template is nil if the backup has none.
	template *fill.Template
}

// decide gathers what fill.Decide asks for, and fails if it refuses.
func (r *Run) decide(ctx context.Context, it *Item, record *hypershift.Record) (use snapshotUse, err error) {
	facts := fill.Facts{Cluster: hypershift.Cluster{Unstructured: it.Archived}, Record: record}
	if facts.Owner, err = r.upstreamSnapshotOwner(ctx); err != nil {
		return use, err
	}
	if record.SnapshotURL != "" {
		location, lifetime, err := r.openLocation(ctx)
		if err == nil {
			facts.Stored, err = fill.Look(ctx, location, record, lifetime)
		}
		if err != nil {
			return use, fmt.Errorf("%w; fix that and restore again, or use another backup", err)
		}
		use.template = facts.ReadArchive(r.contents.Inventory)
	}
	if use.Decision, use.stored = fill.Decide(facts), facts.Stored; use.Refusal != nil {
		return use, use.Refusal
	}
	return use, nil
}

// useSnapshot serves a cluster that this restore creates.
func (r *Run) useSnapshot(ctx context.Context, it *Item, record *hypershift.Record) error {
	cluster := hypershift.Cluster{Unstructured: it.Archived}
	use, err := r.decide(ctx, it, record)
	if err != nil {
		return fmt.Errorf("it would start with an empty etcd: %w", err)
	}
	if use.Fills {
		return r.startFilling(ctx, it, use)
	}
	if use.Repair != nil {
		it.Log.Warnf("HostedCluster %s: %v.", cluster.Key(), use.Repair)
		it.Operations = append(it.Operations, RepairEtcdOp{it.ID.Namespace, it.ID.Name})
	}
	it.Log.Warnf("HostedCluster %s: the backup has neither etcd's StatefulSet nor its Pods, "+
		"so HyperShift itself must fetch the snapshot, by %s. "+
		"etcd's revision may go back; restart each node's kubelet afterwards.", cluster.Key(),
		use.stored.Access.Expires.UTC().Format(time.RFC3339))
	return unstructured.SetNestedStringSlice(it.Object, []string{use.stored.Access.URL}, hypershift.SnapshotURLPath...)
}

// fillAgain serves a cluster that an earlier restore left unfilled. No etcd has
// run, so this may be another backup's snapshot.
func (r *Run) fillAgain(ctx context.Context, it *Item, live *unstructured.Unstructured, record *hypershift.Record) error {
	use, err := r.decide(ctx, it, record)
	if err == nil && use.template == nil {
		err = errors.New("this backup has neither etcd's StatefulSet nor its Pods, which are needed to fill them; " +
			"use another backup")
	}
	if err != nil {
		return fmt.Errorf("the volumes of its etcd are still to be filled: %w", err)
	}
	if err := r.startFilling(ctx, it, use); err != nil {
		return err
	}
	return r.markUnfilled(ctx, live)
}

// markUnfilled makes a held HostedCluster wait for this backup's data.
func (r *Run) markUnfilled(ctx context.Context, live *unstructured.Unstructured) error {
	return r.client.Edit(ctx, live, func(obj *unstructured.Unstructured) {
		kube.Annotate(obj, hypershift.FillAnnotation, r.restore.Spec.BackupName)
		kube.Label(obj, velerov1.BackupNameLabel, label.GetValidName(r.restore.Spec.BackupName))
	})
}

// newJob also gives the template the storage class that this restore maps it to.
func (r *Run) newJob(
	ctx context.Context, action fill.Action, cluster hypershift.Cluster, template *fill.Template,
) (fill.Job, error) {
	backup, err := r.backup(ctx)
	if err != nil {
		return fill.Job{}, err
	}
	if class := template.Claim.StorageClassName; class != nil {
		*class, err = r.mapClass(ctx, *class)
	}
	return fill.Job{
		ID: fill.NewID(), Action: action, Members: cluster.EtcdMembers(),
		Bump: fill.Bump(time.Since(catalog.Started(backup))),
	}, err
}

// startFilling runs before the HostedControlPlane exists, for which HyperShift
// could make a StatefulSet of its own before it sees the hold.
func (r *Run) startFilling(ctx context.Context, it *Item, use snapshotUse) error {
	cluster := hypershift.Cluster{Unstructured: it.Archived}
	job, err := r.newJob(ctx, fill.Fill, cluster, use.template)
	if err != nil {
		return err
	}
	job.Snapshot = use.stored.Snapshot
	members := r.etcdMembers(cluster.ControlPlane())
	if earlier, err := members.OfRestore(ctx); err != nil {
		return err
	} else if earlier != nil && earlier.Action == job.Action && earlier.Snapshot == job.Snapshot {
		job = *earlier
	}
	kube.Annotate(it, hypershift.FillAnnotation, r.restore.Spec.BackupName)
	return members.Start(ctx, job, use.template)
}

// openLocation also returns how long a URL that it signs may last.
func (r *Run) openLocation(ctx context.Context) (*objectstore.Location, time.Duration, error) {
	backup, err := r.backup(ctx)
	settings, settingsErr := r.settings(ctx)
	if err := cmp.Or(err, settingsErr); err != nil {
		return nil, 0, err
	}
	location, err := r.location.Get(func() (*objectstore.Location, error) {
		return etcd.OpenLocation(ctx, r.client, backup)
	})
	return location, settings.SignedURLLifetime, err
}

func (r *Run) etcdMembers(controlPlane string) fill.Members {
	return fill.Members{Client: r.client, Namespace: controlPlane,
		Sign: func(ctx context.Context, key string) (fill.Access, error) {
			location, lifetime, err := r.openLocation(ctx)
			if err != nil {
				return fill.Access{}, err
			}
			return fill.SignerFor(location, lifetime)(ctx, key)
		}}
}

// fillEtcd is one poll of the filling of a control plane's members. Its cluster
// may be released once that is Done, which it is at once if there is none.
func (r *Run) fillEtcd(ctx context.Context, controlPlane string) (fill.State, error) {
	members := r.etcdMembers(controlPlane)
	job, err := members.OfRestore(ctx)
	if job == nil {
		return fill.State{Done: err == nil}, err
	}
	clusters, err := r.client.AllMetadata(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return fill.State{}, err
	}
	at := slices.IndexFunc(clusters, func(obj *unstructured.Unstructured) bool {
		return hypershift.Cluster{Unstructured: obj}.ControlPlane() == controlPlane
	})
	if at < 0 { // Velero could not create it, and has said so
		return fill.State{Done: true}, members.Abandon(ctx)
	}
	var state fill.State
	if job.Action == fill.Inspect {
		// Until the members are seeded, the job has nothing to finish.
		if state, err = r.pollVolumes(ctx, ordering.IDOf(clusters[at]), members); state.Done {
			return state, err
		}
	} else {
		state, err = members.Poll(ctx)
	}
	if state.Failure != "" {
		state.Failure = fmt.Sprintf("etcd's volumes could not be filled, "+
			"so the hosted cluster in %s stays held and its etcd does not start: %s. "+
			"Then restore again; for another backup, first delete etcd's PersistentVolumeClaims. "+
			"Do not delete the cluster, which destroys its machines", controlPlane, state.Failure)
	}
	if err != nil || !state.Done {
		return state, err
	}
	if state.Done, err = members.Finish(ctx); !state.Done {
		state.Note = "etcd's volumes in " + controlPlane + " are filled; waiting for the Pods that filled them to end"
		return state, err
	}
	for _, why := range state.PassedOver {
		r.Log.Warnf("The hosted cluster in %s starts from another member's database: %s.", controlPlane, why)
	}
	if backup := clusters[at].GetAnnotations()[hypershift.FillAnnotation]; backup != "" {
		if err := members.Attribute(ctx, backup); err != nil {
			return fill.State{}, err
		}
	}
	if err := r.markFilled(ctx, clusters[at]); err != nil {
		return fill.State{}, err
	}
	return state, members.Forget(ctx)
}

func (r *Run) markFilled(ctx context.Context, cluster *unstructured.Unstructured) error {
	return r.client.Edit(ctx, cluster, func(obj *unstructured.Unstructured) {
		kube.Unannotate(obj, hypershift.FillAnnotation)
	})
}

// RepairEtcdOp fails, to say that a HostedCluster was given a snapshot URL from
// which HyperShift makes no sound etcd. A restore has no other way to be heard.
type RepairEtcdOp struct{ Namespace, Name string }

// Poll implements Operation.
func (op RepairEtcdOp) Poll(_ context.Context, r *Run) (operation.Progress, error) {
	return operation.Finished("Done",
		fmt.Sprintf("the etcd of HostedCluster %[1]s/%[2]s will not start, or will start as separate clusters: "+
			"the backup has neither etcd's StatefulSet nor its Pods, which are needed to fill the members' volumes. "+
			"As soon as HyperShift has made StatefulSet etcd, and before anyone uses the cluster, "+
			"run `%[3]s rollback %[1]s/%[2]s --backup %[4]s`; it discards what was written until then",
			op.Namespace, op.Name, report.Program(), r.restore.Spec.BackupName)), nil
}
