package hosted

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// poolNames returns every pool that something in the view belongs to.
func (v *View) poolNames() []string {
	names := slices.Collect(maps.Keys(v.machines))
	for _, pool := range v.Pools {
		names = append(names, pool.GetName())
	}
	for _, obj := range append(v.All(hypershift.MachineSets), v.All(hypershift.MachineDeployments)...) {
		names = append(names, PoolOf(obj))
	}
	for _, edge := range v.Dangling {
		if edge.To.GroupResource == hypershift.NodePools && edge.To.Namespace == v.ID.Namespace {
			names = append(names, edge.To.Name)
		}
	}
	if had := v.had(); had != nil {
		names = append(names, had.Pools...)
	}
	for id := range v.Expected {
		if id.GroupResource == hypershift.NodePools {
			names = append(names, id.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// poolOfEdge returns the pool that an edge starts in, or "".
func (v *View) poolOfEdge(edge ordering.Edge) string {
	switch edge.From.GroupResource {
	case hypershift.NodePools:
		return edge.From.Name
	case hypershift.Machines:
		return v.objects.Machine(edge.From).Pool
	case hypershift.MachineSets, hypershift.MachineDeployments:
		if obj := v.Object(edge.From); obj != nil {
			return PoolOf(obj)
		}
	case hypershift.AgentMachines:
		if machine := v.InPlane(hypershift.Machines, edge.From.Name); v.Has(machine) {
			return v.objects.Machine(machine).Pool
		}
	}
	return ""
}

// WasDeleted reports whether a pool that is not in the view was on its way out
// when the backup was taken, or has been deleted since. Some of it may be left.
func (v *View) WasDeleted(name string) bool {
	for _, resource := range []schema.GroupResource{hypershift.MachineDeployments, hypershift.MachineSets} {
		if scaler := v.Object(v.InPlane(resource, name)); scaler != nil && metadata(scaler, "deletionTimestamp") != "" {
			return true
		}
	}
	if _, archived := v.Expected[v.PoolID(name)]; archived {
		return false
	}
	if had := v.had(); had != nil {
		return !slices.Contains(had.Pools, name)
	}
	// Its scaler goes first. A filter would have taken the other pools too.
	return len(v.machines[name])+len(v.sets(name)) == 0 && !v.Has(v.InPlane(hypershift.MachineDeployments, name)) &&
		slices.ContainsFunc(v.Pools, func(other hypershift.Pool) bool { return v.Scaler(other) != nil })
}

// PoolWhole is Whole for one pool.
func (v *View) PoolWhole(name string) report.Findings {
	var f report.Findings
	pool, exists := v.Pool(name)
	switch {
	case exists:
		v.missingOfPool(&f, pool)
	case v.WasDeleted(name):
		return nil
	default:
		f.On(report.NodePoolMissing, v.PoolID(name), "is missing, though the cluster had it", v.ifMissing())
	}
	for _, edge := range v.Dangling {
		if !v.isNeedless(edge) && v.poolOfEdge(edge) == name {
			// Only an emptied MachineSet outlives its template, and a scaler is never one.
			edge.Optional = edge.Optional && edge.From != v.InPlane(hypershift.MachineSets, name)
			edge.Optional = edge.Optional || exists && edge.From == v.PoolID(name) && v.neverHadConfig(pool)
			v.missingReference(&f, edge)
		}
	}
	if !v.replacesNodes() {
		v.missingMachines(&f, name)
	}
	return f
}

// neverHadConfig reports whether a pool was still waiting for its config when it
// was backed up, as after a typing error. That must not cost the cluster its backups.
func (v *View) neverHadConfig(pool hypershift.Pool) bool {
	invalid := func(condition string) bool {
		return hypershift.ConditionOf(pool.Unstructured, condition).Status == "False"
	}
	return !v.hadNodes(pool.GetName()) && (invalid("ValidMachineConfig") || invalid("ValidTuningConfig"))
}

// isNeedless reports whether an edge starts at a Machine that has nothing to lose.
func (v *View) isNeedless(edge ordering.Edge) bool {
	if edge.From.GroupResource != hypershift.Machines {
		return false
	}
	machine := v.objects.Machine(edge.From)
	return v.replacesNodes() || machine.Deleting || machine.ProviderID == ""
}

// missingOfPool looks for what HyperShift would make anew: a scaler at the
// autoscaler's minimum, or a token that no node has used.
func (v *View) missingOfPool(f *report.Findings, pool hypershift.Pool) {
	name := pool.GetName()
	if !v.hadNodes(name) {
		return
	}
	resource, scaled := pool.Scaler()
	if scaler := v.InPlane(resource, name); scaled && !v.Has(scaler) {
		f.On(report.MachinesMissing, scaler,
			"is missing, though "+v.PoolID(name).String()+" had nodes; they would be replaced", v.ifMissing())
		return
	}
	if !scaled && v.Rollout(pool) != "" {
		return
	}
	token, userData := v.Secrets(pool)
	// A rollout that has only just begun has not reached the scaler. Nor has one of
	// a paused pool, whose old pair HyperShift's janitor deletes all the same.
	if token == pool.TokenName() && (v.Rollout(pool) != "" || isPaused(pool)) {
		return
	}
	for _, secret := range []string{token, userData} {
		if id := v.InPlane(hypershift.Secrets, secret); secret != "" && !v.Has(id) {
			f.On(report.TokenMissing, id, "is missing, but is the current one of "+v.PoolID(name).String()+
				"; HyperShift would make a new one that no node has used", v.ifMissing())
		}
	}
}

func isPaused(pool hypershift.Pool) bool {
	return hypershift.PausedUntil(pool.Unstructured) != "" &&
		hypershift.ConditionOf(pool.Unstructured, "ReconciliationActive").Status == "False"
}

// missingMachines holds each level against the one above. Cluster API makes up
// for whatever is short, and when the originals come later it deletes those.
func (v *View) missingMachines(f *report.Findings, pool string) {
	sets, wanted, present := v.sets(pool), 0, 0
	for _, set := range sets {
		want, have := v.machinesHad(set), 0
		for _, machine := range v.machines[pool] {
			if machine.isOf(set.GetName()) {
				have++
			}
		}
		replicas, without := int(hypershift.Int(set, "spec", "replicas")), ""
		if lacking := v.lacking(set.GetName()); len(lacking) > 0 {
			// The record knows better than the set's counts, unless the set is full.
			want, without = min(replicas, have+len(lacking)), ", without "+report.Some(lacking)
		}
		if have < want {
			f.On(report.MachinesMissing, v.PoolID(pool),
				fmt.Sprintf("has %d of the %s that its MachineSet %s had%s; Cluster API would make new ones",
					have, report.Plural(want, "Machine"), set.GetName(), without), v.ifMissing())
		}
		wanted, present = wanted+replicas, present+have
	}
	orphaned := false
	for _, machine := range v.machines[pool] {
		if present == len(v.machines[pool]) {
			break
		}
		// Cluster API deletes an old set only once it is empty.
		if machine.Set != "" && !machine.Deleting && !slices.ContainsFunc(sets, func(set *unstructured.Unstructured) bool {
			return machine.isOf(set.GetName())
		}) {
			orphaned = true
			if machine.Set != pool { // the scaler has its own finding
				f.On(report.MachinesMissing, v.InPlane(hypershift.MachineSets, machine.Set), missingSet, v.ifMissing())
			}
		}
	}
	deployment := v.Object(v.InPlane(hypershift.MachineDeployments, pool))
	if !orphaned && v.had() == nil && deployment != nil && wanted == 0 && hypershift.MachinesHad(deployment) > 0 {
		f.On(report.MachinesMissing, v.PoolID(pool),
			fmt.Sprintf("had %s, but has no MachineSet for them; Cluster API would make new ones",
				report.Plural(hypershift.MachinesHad(deployment), "Machine")), v.ifMissing())
	}
}

// lacking names a set's missing Machines, if the backup noted them.
func (v *View) lacking(set string) []string {
	if v.had() == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(v.had().Machines[set]), func(name string) bool {
		return v.Has(v.InPlane(hypershift.Machines, name))
	})
}

const missingSet = "is missing, though it had Machines; Cluster API would make another, with new ones"

// missingSets looks for the MachineSets that the backup noted.
func (v *View) missingSets(f *report.Findings) {
	if v.had() == nil {
		return
	}
	for name, machines := range v.had().Machines {
		id := v.InPlane(hypershift.MachineSets, name)
		if len(machines) > 0 && !v.Has(id) && !isFound(*f, id) {
			f.On(report.MachinesMissing, id, missingSet, v.ifMissing())
		}
	}
}

// KeepsKubeVirtNodes reports whether the backup holds a KubeVirt cluster's VMs.
func (v *View) KeepsKubeVirtNodes() bool { return v.Record != nil && v.Record.KeptKubeVirtNodes }

func (v *View) replacesNodes() bool {
	return v.Exists() && ReplacesNodes(v.Cluster, v.KeepsKubeVirtNodes())
}

func (v *View) kubeVirt() report.Findings {
	if !RunsNodeVMs(v.Cluster) || !v.hasNodes() {
		return nil
	}
	var vms []string
	for _, machine := range v.AllMachines() {
		if machine.ProviderID != "" && !machine.Deleting {
			vms = append(vms, machine.Infrastructure)
		}
	}
	return KubeVirtFindings(v.Cluster, v.KeepsKubeVirtNodes(), vms, v.Has)
}
