package recovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// backupOfPool returns the newest backup of this very cluster in which the pool is
// whole, or nil. It need not hold etcd's data, which stays as it is.
func (p *planner) backupOfPool(ctx context.Context, c *Cluster) (*velerov1.Backup, *hosted.View, error) {
	if p.Backup != "" {
		if _, err := p.Velero.Find(ctx, p.Backup); err != nil {
			return nil, nil, err
		}
	}
	is, err := live.Read(ctx, p.Client, c.id())
	if err != nil {
		return nil, nil, err
	}
	views := map[*velerov1.Backup]*hosted.View{}
	newest, err := p.newestBackupOf(ctx, c.id(), backupOfCluster{}, time.Time{}, func(backup *velerov1.Backup, was *hosted.View) bool {
		if _, has := was.Pool(p.Pool); !has || len(hosted.OtherCluster(was, is.View)) > 0 {
			return false
		}
		if check.OfAnotherCopy(is.Cluster.Unstructured, was.Cluster.Unstructured, catalog.Started(backup)) {
			c.Findings.Add(report.AnotherCopyRuns, "backup "+backup.Name, check.AnotherCopyMessage, check.AnotherCopyRemedy)
			return false
		}
		if missing := was.PoolWhole(p.Pool).Errors(); len(missing) > 0 {
			c.Findings.Add(report.BackupNotRestorable, "backup "+backup.Name, "cannot bring the pool back: "+missing[0].String(), "run `"+report.Program()+" check "+backup.Name+"`")
			return false
		}
		views[backup] = was
		return true
	})
	if err != nil {
		err = fmt.Errorf("%w; try again, or name an older backup with --backup", err)
	}
	return newest.backup, views[newest.backup], err
}

// partsOfPool lists what a pool needs from a backup, given its live Machines.
// Without Machines that leaves out its MachineSets and MachineDeployment: HyperShift makes new ones.
func partsOfPool(pool hypershift.Pool, saved objects, machines []*unstructured.Unstructured) []ordering.ID {
	id := ordering.IDOf(pool.Unstructured)
	parts := map[ordering.ID]bool{id: true}
	for _, edge := range ordering.Edges(id, pool.Unstructured) {
		if edge.From == id && saved[edge.To] != nil && (edge.To.Group != hypershift.ClusterAPIGroup || len(machines) > 0) {
			parts[edge.To] = true
		}
	}
	for member, obj := range saved {
		owner, _ := hypershift.PoolOfSecret(obj)
		token := member.GroupResource == hypershift.Secrets && owner == id.Namespace+"/"+id.Name
		tuning := member.GroupResource == hypershift.ConfigMaps && member.Namespace == pool.ControlPlane() && obj.GetLabels()[hypershift.NodePoolAnnotation] == id.Name
		template := strings.HasSuffix(member.Resource, "machinetemplates") && obj.GetAnnotations()[hypershift.NodePoolAnnotation] == id.Namespace+"/"+id.Name
		set := member.GroupResource == hypershift.MachineSets && slices.ContainsFunc(machines, func(m *unstructured.Unstructured) bool { return selects(obj, m) })
		if token || tuning || set || template {
			parts[member] = true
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
func nodeChanges(pool hypershift.Pool, was *hosted.View, machines []*unstructured.Unstructured, allowed bool) (findings report.Findings) {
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
		return scaler == hypershift.MachineDeployments && hypershift.String(machine, "spec", "bootstrap", "dataSecretName") != userData
	}
	harm, remedy := report.PoolCannotReturn, "choose a newer backup with --backup, or accept that with --allow-new-nodes"
	if allowed {
		harm, remedy = report.PoolNodesChange, "if that is not wanted, choose a newer backup with --backup"
	}
	switch {
	case len(machines) == 0 && size > 0:
		findings.On(report.PoolNodesChange, id, "has no Machine left, so it gets new nodes", "if its old instances still run, remove them yourself: nothing manages them")
	case int64(len(machines)) > size:
		findings.On(harm, id, fmt.Sprintf("has %d Machines, and had %d in the backup; its return can terminate the others", len(machines), size), remedy)
	case slices.ContainsFunc(machines, outdated):
		findings.On(harm, id, "has Machines with another configuration than the backup's; its return replaces them", remedy)
	}
	return findings
}
