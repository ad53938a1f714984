package restore

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Three volumes are three moments, and a claim's existence says nothing of its
// data. So no etcd starts on restored volumes. While the cluster is held, each
// volume is asked for its database, and every member gets the newest sound one.

const seededReason = "HyperShift makes it again once etcd's members have their data"

// seedsFromVolumes reports whether that is so for a control plane.
func (r *Run) seedsFromVolumes(controlPlane string) bool {
	p := r.planes[controlPlane]
	id, archived := r.contents.clusters[controlPlane]
	return p != nil && archived && (!p.hadCluster() || p.occupant.Held) && r.archivedView(id).StartsFromVolumes()
}

// useVolumes keeps a HostedCluster from being released before its members are
// seeded. live is the one that an earlier restore left held, if any.
func (r *Run) useVolumes(ctx context.Context, it *Item, live *unstructured.Unstructured) error {
	was := r.archivedView(it.ID)
	if !was.StartsFromVolumes() {
		return nil
	}
	switch template := fill.TemplateIn(r.contents.Inventory, was.Cluster); {
	case template != nil:
		job, err := r.newJob(ctx, fill.Inspect, was.Cluster, template)
		if err == nil {
			// No Pod starts yet: Velero may still be copying files through its own.
			err = r.etcdMembers(was.ControlPlane).Prepare(ctx, job, template)
		}
		if err != nil {
			return err
		}
	case r.allowsNewNodes():
		return nil
	case len(was.EtcdClaims()) == 0:
		return nil // the release tells of that
	default:
		return fmt.Errorf("it %w; or annotate the Restore %s=true, which starts etcd on the volumes unchecked",
			fill.NoTemplate, hypershift.AllowNewNodesAnnotation)
	}
	kube.Annotate(it, hypershift.FillAnnotation, r.restore.Spec.BackupName)
	if live == nil {
		return nil
	}
	return r.markUnfilled(ctx, live)
}

// heldVolumes returns a held cluster's HostedCluster and claims, with what its backup recorded.
func (r *Run) heldVolumes(ctx context.Context, cluster *unstructured.Unstructured) (*hosted.View, error) {
	is, err := r.liveVolumes(ctx, ordering.IDOf(cluster), cluster)
	if h, _ := hold.Of(cluster); h != nil {
		is.Record = h.Backup()
	}
	return is, err
}

// pollVolumes is one poll of the job Inspect. It is Done only where there is
// nothing to seed from, which the release then tells.
func (r *Run) pollVolumes(ctx context.Context, id ordering.ID, members fill.Members) (fill.State, error) {
	cluster, err := r.client.Find(ctx, id)
	if cluster == nil {
		return fill.State{}, err
	}
	is, err := r.heldVolumes(ctx, cluster)
	if err != nil {
		return fill.State{}, err
	}
	// The job's StatefulSet would make empty claims, in the way of the next restore.
	if len(is.MissingVolumes().Errors()) > 0 {
		if !r.allowsNewNodes() {
			return fill.State{Done: true}, nil
		}
		if err := r.markFilled(ctx, cluster); err != nil {
			return fill.State{}, err
		}
		return fill.State{Done: true}, members.Abandon(ctx)
	}

	found, err := r.arrivals(ctx, is)
	state := fill.State{Members: is.Cluster.EtcdMembers()}
	switch {
	case err != nil:
		return state, err
	case len(found.copying) > 0:
		state.Note = "waiting for Velero to copy the files of " + report.Some(found.copying)
	// Some storage makes a volume only for a Pod, so a download needs the job's.
	case len(found.failed) == 0 || found.downloading:
		state, err = members.Poll(ctx)
	default:
		state.Failure = strings.Join(found.failed, "; ") + "; fix the cause"
	}
	if err == nil && state.Failure != "" {
		err = members.Suspend(ctx)
	}
	return state, err
}

// arrivals is how far Velero has come with the data of etcd's claims.
type arrivals struct {
	// copying names the claims whose files are on their way.
	copying     []string
	downloading bool
	// failed says why some claims' data has not come, and will not.
	failed []string
}

func (r *Run) arrivals(ctx context.Context, is *hosted.View) (found arrivals, err error) {
	for _, id := range is.EtcdClaims() {
		var why string
		switch claim := is.Object(id); {
		case awaitsFiles(claim):
			var copying bool
			if copying, why, err = r.pollFiles(ctx, claim); copying {
				found.copying = append(found.copying, id.Name)
			}
		case awaitsDownload(claim):
			why, err = r.whyNoDownload(ctx, claim)
			found.downloading = found.downloading || why == ""
		}
		if err != nil {
			return found, err
		}
		if why != "" {
			found.failed = append(found.failed, fmt.Sprintf("the data of %s did not arrive: %s", id, why))
		}
	}
	return found, nil
}
