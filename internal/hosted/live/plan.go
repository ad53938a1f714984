package live

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Plan is what a backup must add to hold one hosted cluster whole.
type Plan struct {
	// Add is what Velero's own filters miss. Volumes come last, because Velero
	// gives up on the rest of the list when one item fails.
	Add []ordering.ID
	// AddsVolumes says that Add has an item whose data can fail to be captured.
	AddsVolumes bool
	// EtcdClaims are the main etcd's claims, in the backup or not.
	EtcdClaims []*unstructured.Unstructured
	HashInputs []hypershift.Input
	Warnings   []string
	// Errors are the resources that could not be listed, and so are missing.
	Errors []error
}

// Plan compares a cluster with a Backup's filters. withoutEtcd leaves out
// etcd's Pods and claims.
func (l *Live) Plan(ctx context.Context, cluster hypershift.Cluster, f *Filter, withoutEtcd bool) (*Plan, error) {
	m, err := l.Outside(ctx, cluster)
	if err != nil {
		return nil, err
	}
	controlPlane := cluster.ControlPlane()
	if err := l.addControlPlane(ctx, m, controlPlane, f); err != nil {
		return nil, err
	}
	if err := l.follow(ctx, m, controlPlane); err != nil {
		return nil, err
	}

	root := ordering.IDOf(cluster.Unstructured)
	members, dangling := m.graph.Closure(root)
	plan := &Plan{HashInputs: m.hashInputs(members, controlPlane), Errors: m.unlisted}
	for _, edge := range dangling {
		if !edge.Optional {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf(
				"%s refers to %s (%s), which does not exist, so the backup lacks it; create it or correct the reference", edge.From, edge.To, edge.Reason))
		}
	}

	excluded := map[string][]ordering.ID{}
	for _, id := range members {
		obj := m.Objects[id]
		if id.GroupResource == hypershift.PersistentVolumeClaims && IsEtcdVolume(id) {
			plan.EtcdClaims = append(plan.EtcdClaims, obj)
		}
		// A volume follows its claim, below.
		if id == root || id.GroupResource == hypershift.PersistentVolumes || m.isBootImage(id, obj) || withoutEtcd && IsEtcdVolume(id) {
			continue
		}
		if how := f.Exclusion(id, obj.GetLabels()); how != "" {
			if vital(id.GroupResource) {
				excluded[how] = append(excluded[how], id)
			}
			continue
		}
		plan.take(f, id, obj)
		for _, edge := range m.graph.From(id) {
			volume := m.Objects[edge.To]
			if edge.To.GroupResource == hypershift.PersistentVolumes && volume != nil && f.Exclusion(edge.To, volume.GetLabels()) == "" {
				plan.take(f, edge.To, volume)
			}
		}
	}
	for _, how := range slices.Sorted(maps.Keys(excluded)) {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf(
			"it needs %s, but %s; remove the exclusion, or bring that back by other means before a restore", someOf(excluded[how]), how))
	}
	slices.SortStableFunc(plan.Add, func(a, b ordering.ID) int { return cmp.Compare(risk(a), risk(b)) })
	return plan, nil
}

func (p *Plan) take(f *Filter, id ordering.ID, obj *unstructured.Unstructured) {
	if obj.GetDeletionTimestamp() == nil && !f.covers(id, obj.GetLabels()) {
		p.Add = append(p.Add, id)
		p.AddsVolumes = p.AddsVolumes || risk(id) >= riskOfVolumes
	}
}

const riskOfVolumes = 2

// risk ranks an item by how likely it is to fail, and then by how little its
// loss costs. Pods precede claims, or a volume that a Pod's file-system backup
// covers would be snapshotted too.
func risk(id ordering.ID) int {
	etcd := 2
	if IsEtcdVolume(id) {
		etcd = 0
	}
	switch id.GroupResource {
	case hypershift.Pods:
		return riskOfVolumes + etcd
	case hypershift.PersistentVolumeClaims:
		return riskOfVolumes + etcd + 1
	case hypershift.PersistentVolumes:
		return riskOfVolumes + 4
	}
	if id.Group == "" || id.Group == hypershift.Group {
		return 0
	}
	return 1 // Velero's discovery may be too old to know a new CRD
}

// HashInputs returns Plan's HashInputs alone, for fewer requests.
func (l *Live) HashInputs(ctx context.Context, cluster hypershift.Cluster) ([]hypershift.Input, error) {
	m, err := l.Outside(ctx, cluster)
	if err != nil {
		return nil, err
	}
	configMaps, err := l.client.AllMetadata(ctx, hypershift.ConfigMaps, cluster.ControlPlane())
	for _, configMap := range configMaps {
		m.add(ordering.IDOf(configMap), configMap)
	}
	return m.hashInputs(slices.Collect(maps.Keys(m.Objects)), cluster.ControlPlane()), err
}

func (m *Members) hashInputs(members []ordering.ID, controlPlane string) []hypershift.Input {
	feeds := map[ordering.ID]bool{}
	for _, id := range members {
		if id.GroupResource == hypershift.ConfigMaps && id.Namespace == controlPlane && hypershift.FeedsConfigHash(m.Objects[id]) {
			feeds[id] = true
		}
		for _, edge := range m.graph.From(id) {
			if edge.FeedsHash && m.graph.Has(edge.To) {
				feeds[edge.To] = true
			}
		}
	}
	var inputs []hypershift.Input
	for _, id := range slices.SortedFunc(maps.Keys(feeds), ordering.ID.Compare) {
		if m.Objects[id].GetDeletionTimestamp() == nil {
			inputs = append(inputs, hypershift.Input{Resource: id.Resource, Namespace: id.Namespace, Name: id.Name})
		}
	}
	return inputs
}

func someOf(ids []ordering.ID) string {
	if len(ids) == 1 {
		return ids[0].String()
	}
	return fmt.Sprintf("%s and %d more", ids[0], len(ids)-1)
}
