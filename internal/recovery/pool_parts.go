package recovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// backupOfPool chooses the newest backup of this very cluster in which the pool is
// whole. It need not hold etcd's data, which stays as it is.
func (p *planner) backupOfPool(ctx context.Context, c *Cluster) (check.Choice, error) {
	is, err := live.Read(ctx, p.Client, c.id())
	if err != nil {
		return check.Choice{}, err
	}
	return p.chooseOwnBackup(ctx, c, is.View, p.Backup, p.Before, func(was *hosted.View) (report.Findings, bool) {
		_, has := was.Pool(p.Pool)
		return was.PoolWhole(p.Pool), has
	})
}

// chooseOwnBackup chooses among the backups of a cluster that runs, and notes why newer ones will not do.
func (s Site) chooseOwnBackup(
	ctx context.Context, c *Cluster, is *hosted.View, backup string, before time.Time, need check.Need,
) (check.Choice, error) {
	var reading sync.Mutex // a view is not safe for concurrent use
	survey := s.backupsOf(c, func(was *hosted.View) (report.Findings, bool) {
		reading.Lock()
		defer reading.Unlock()
		lacks, relevant := need(was)
		return lacks, relevant && len(hosted.OtherCluster(was, is)) == 0
	})
	survey.Backup, survey.Before = backup, before
	choices, unreadable, err := survey.Choose(ctx)
	if err != nil {
		return check.Choice{}, err
	}
	c.Findings = slices.Concat(c.Findings, unreadable, choices[0].Result.Findings, choices[0].PassedOver)
	return choices[0], nil
}

// partsOfPool lists what a pool needs from a backup, given its live Machines. Without
// Machines that leaves out its MachineSets and MachineDeployment: HyperShift makes new ones.
func partsOfPool(was *hosted.View, pool ordering.ID, machines []*unstructured.Unstructured) []ordering.ID {
	parts := map[ordering.ID]bool{pool: true}
	addTargets := func(from ordering.ID) {
		for _, edge := range was.Graph.From(from) {
			if edge.To.Namespace != "" && was.Has(edge.To) &&
				(edge.To.Group != hypershift.ClusterAPIGroup || len(machines) > 0) {
				parts[edge.To] = true
			}
		}
	}
	addTargets(pool)
	for _, edge := range was.Graph.From(pool) {
		if edge.To.Group == hypershift.ClusterAPIGroup {
			addTargets(edge.To) // the machine template, also of a scaler that is left out
		}
	}
	for _, id := range was.List(hypershift.Secrets) {
		if slices.ContainsFunc(was.Graph.From(id), func(edge ordering.Edge) bool { return edge.To == pool }) {
			parts[id] = true
		}
	}
	for _, config := range was.All(hypershift.ConfigMaps) {
		if config.GetNamespace() == was.ControlPlane && config.GetLabels()[hypershift.NodePoolAnnotation] == pool.Name {
			parts[was.InPlane(hypershift.ConfigMaps, config.GetName())] = true
		}
	}
	for _, set := range was.All(hypershift.MachineSets) {
		if slices.ContainsFunc(machines, func(m *unstructured.Unstructured) bool { return selects(set, m) }) {
			parts[ordering.IDOf(set)] = true
		}
	}
	for _, id := range slices.Collect(maps.Keys(parts)) {
		if id.Group == hypershift.ClusterAPIGroup {
			addTargets(id) // its machine template, and its user data
		}
	}
	return slices.SortedFunc(maps.Keys(parts), ordering.ID.Compare)
}

// selects reports whether a MachineSet would adopt a Machine.
func selects(set, machine *unstructured.Unstructured) bool {
	selector, _, _ := unstructured.NestedStringMap(set.Object, "spec", "selector", "matchLabels")
	return len(selector) > 0 && labels.SelectorFromSet(selector).Matches(labels.Set(machine.GetLabels()))
}

// nodeChanges says what a pool's return does to its nodes. Harm to a live one
// refuses it, unless that is allowed.
func nodeChanges(
	pool hypershift.Pool, was *hosted.View, machines []*unstructured.Unstructured, allowed bool,
) (findings report.Findings) {
	id := ordering.IDOf(pool.Unstructured)
	scaler, hasMachines := pool.Scaler()
	if !hasMachines {
		return nil
	}
	size := hypershift.Int(pool.Unstructured, "spec", "replicas")
	if obj := was.Scaler(pool); size == 0 && obj != nil {
		size = hypershift.Int(obj, "spec", "replicas")
	}
	_, userData := was.Secrets(pool)
	outdated := func(machine *unstructured.Unstructured) bool {
		return scaler == hypershift.MachineDeployments &&
			hypershift.String(machine, "spec", "bootstrap", "dataSecretName") != userData
	}
	harm, remedy := report.PoolCannotReturn, "choose a newer backup with --backup, or accept that with --allow-new-nodes"
	if allowed {
		harm, remedy = report.PoolNodesChange, "if that is not wanted, choose a newer backup with --backup"
	}
	switch {
	case len(machines) == 0 && size > 0:
		findings.On(report.PoolNodesChange, id, "has no Machine left, so it gets new nodes",
			"if its old instances still run, remove them yourself: nothing manages them")
	case int64(len(machines)) > size:
		findings.On(harm, id,
			fmt.Sprintf("has %d Machines, and had %d in the backup; its return can terminate the others", len(machines),
				size), remedy)
	case slices.ContainsFunc(machines, outdated):
		findings.On(harm, id, "has Machines with another configuration than the backup's; its return replaces them", remedy)
	}
	return findings
}
