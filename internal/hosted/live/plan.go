package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Plan is what a backup must add to hold one hosted cluster whole.
type Plan struct {
	// Add is what Velero's own filters miss. Velero gives up on the rest of the list
	// when one item fails, so what the cluster can do without comes last.
	Add []ordering.ID
	// MayFail says that Add has a volume, or something that the cluster can do without.
	MayFail bool
	// EtcdClaims are the main etcd's claims, in the backup or not.
	EtcdClaims []*unstructured.Unstructured
	// Archive is the cluster as the backup is going to have it.
	Archive *hosted.View
	// Exclusions say what the user has left out that the cluster needs.
	Exclusions []string
	// Errors are the resources that could not be listed, and so are missing.
	Errors []error

	controlPlane string
	// mountsClaim is by the name of the Pod.
	mountsClaim map[string]bool
}

// Plan compares a cluster with a Backup's filters, and adds to the record what
// the cluster's own objects do not tell.
func (l *Live) Plan(ctx context.Context, cluster hypershift.Cluster, f *Filter, record *hypershift.Record) (*Plan, error) {
	plan := &Plan{controlPlane: cluster.ControlPlane(), mountsClaim: map[string]bool{}}
	r, err := l.readForBackup(ctx, cluster, plan)
	if err != nil {
		return nil, err
	}
	if err := r.readRest(ctx, f); err != nil {
		return nil, err
	}
	view := r.set.View(r.id)
	if err := plan.findClaimUsers(ctx, l.client, view); err != nil {
		plan.Errors = append(plan.Errors, err)
	}
	f.note(record, view, len(plan.Errors) == 0)

	members := slices.Clone(view.Members)
	for _, name := range []string{r.id.Namespace, cluster.AgentNamespace()} {
		if id := hosted.NamespaceID(name); view.Has(id) && !slices.Contains(members, id) {
			members = append(members, id)
		}
	}
	slices.SortFunc(members, ordering.ID.Compare)
	excluded, absent := map[string][]ordering.ID{}, map[ordering.ID]bool{}
	for _, id := range members {
		obj := view.Object(id)
		if id.GroupResource == hypershift.PersistentVolumeClaims && IsEtcdVolume(id) {
			plan.EtcdClaims = append(plan.EtcdClaims, obj)
		}
		replaced := id.Namespace == r.controlPlane && hosted.ReplacesNodes(cluster, record.KeptKubeVirtNodes) &&
			hosted.IsNodePart(id, obj)
		// A volume follows its claim, below.
		if id == r.id || id.GroupResource == hypershift.PersistentVolumes || replaced ||
			record.Method.TakesSnapshot() && IsEtcdVolume(id) {
			continue
		}
		if how := f.Exclusion(id, obj.GetLabels()); how != "" {
			if absent[id] = true; vital(id.GroupResource) {
				excluded[how] = append(excluded[how], id)
			}
			continue
		}
		plan.take(f, id, obj)
		for _, edge := range view.Graph.From(id) {
			volume := view.Object(edge.To)
			if edge.To.GroupResource == hypershift.PersistentVolumes && volume != nil &&
				f.Exclusion(edge.To, volume.GetLabels()) == "" {
				plan.take(f, edge.To, volume)
			}
		}
	}
	for _, how := range slices.Sorted(maps.Keys(excluded)) {
		plan.Exclusions = append(plan.Exclusions, fmt.Sprintf(
			"it needs %s, but %s; remove the exclusion, or bring that back by other means before a restore",
			firstAndCount(excluded[how]), how))
	}
	slices.SortStableFunc(plan.Add, func(a, b ordering.ID) int { return cmp.Compare(plan.rank(a), plan.rank(b)) })
	plan.Archive = r.set.Map(func(id ordering.ID, obj *unstructured.Unstructured) *unstructured.Unstructured {
		if absent[id] || obj.GetDeletionTimestamp() != nil && id != r.id {
			return nil
		}
		return hold.Before(obj)
	}).View(r.id)
	plan.Archive.Record = record
	return plan, nil
}

// Note is Plan for the record alone, with fewer requests. It fails for a cluster
// that has come to need an object which is too new to be in the archive.
func (l *Live) Note(ctx context.Context, cluster hypershift.Cluster, f *Filter, record *hypershift.Record) error {
	plan := &Plan{}
	r, err := l.readForBackup(ctx, cluster, plan)
	if err != nil || len(plan.Errors) > 0 {
		return errors.Join(err, errors.Join(plan.Errors...))
	}
	view := r.set.View(r.id)
	for _, edge := range view.Graph.From(r.id) {
		obj := view.Object(edge.To)
		// Only this copy can have the URL of a snapshot that HyperShift took.
		if obj != nil && edge.Relation == ordering.Needs && !edge.Optional && !f.predates(obj) &&
			record.Method != hypershift.EtcdSnapshot {
			return fmt.Errorf("it now names %s, which is newer than the backup", edge.To)
		}
	}
	f.note(record, view, true)
	return nil
}

// readForBackup goes on past a resource that cannot be listed: the rest of the
// cluster is still worth having.
func (l *Live) readForBackup(ctx context.Context, cluster hypershift.Cluster, plan *Plan) (*reader, error) {
	r := l.newReader(ordering.IDOf(cluster.Unstructured))
	r.onListError = func(err error) error {
		plan.Errors = append(plan.Errors, err)
		return ctx.Err()
	}
	if err := r.readOutside(ctx, cluster.Unstructured); err != nil {
		return nil, err
	}
	return r, r.readControlPlane(ctx)
}

// note counts only what has been there since the backup began. Velero lists its
// items then, and may ask for the record hours later, while it finalizes.
func (f *Filter) note(record *hypershift.Record, v *hosted.View, complete bool) {
	record.HashInputs = nil
	for _, id := range v.HashInputs() {
		if obj := v.Object(id); f.predates(obj) && obj.GetDeletionTimestamp() == nil {
			record.HashInputs = append(record.HashInputs,
				hypershift.Input{Resource: id.Resource, Namespace: id.Namespace, Name: id.Name})
		}
	}
	// What a cluster in mid-restore has so far is not what it had.
	if complete && !slices.ContainsFunc(v.Members, func(id ordering.ID) bool {
		return id.Group == hypershift.Group && hold.IsHeld(v.Object(id))
	}) {
		record.Had = v.Had(f.predates)
	}
}

// predates reports whether an object was there when the backup began.
func (f *Filter) predates(obj *unstructured.Unstructured) bool {
	return f.started == nil || !obj.GetCreationTimestamp().After(f.started.Time)
}

func (p *Plan) take(f *Filter, id ordering.ID, obj *unstructured.Unstructured) {
	if obj.GetDeletionTimestamp() == nil && !f.covers(id, obj.GetLabels()) {
		p.Add = append(p.Add, id)
		p.MayFail = p.MayFail || p.rank(id) >= etcdPod
	}
}

func firstAndCount(ids []ordering.ID) string {
	if len(ids) == 1 {
		return ids[0].String()
	}
	return fmt.Sprintf("%s and %d more", ids[0], len(ids)-1)
}
