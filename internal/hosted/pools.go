package hosted

import (
	"cmp"
	"encoding/base64"
	"hash/fnv"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Machine is a Cluster API Machine.
type Machine struct {
	Name string
	// Pool is its NodePool's name, and Set its MachineSet's.
	Pool, Set  string
	ProviderID string
	// Infrastructure is the name of its provider's machine, and Node its Node's.
	Infrastructure, Node string
	Deleting             bool
}

const (
	deploymentLabel = hypershift.ClusterAPIGroup + "/deployment-name"
	setLabel        = hypershift.ClusterAPIGroup + "/set-name"
)

// MachineOf reads a Machine.
func MachineOf(obj *unstructured.Unstructured) Machine {
	return Machine{
		Name: obj.GetName(), Pool: PoolOf(obj), Set: metadata(obj, "labels", setLabel),
		ProviderID:     hypershift.String(obj, "spec", "providerID"),
		Infrastructure: hypershift.String(obj, "spec", "infrastructureRef", "name"),
		Node:           hypershift.String(obj, "status", "nodeRef", "name"),
		Deleting:       metadata(obj, "deletionTimestamp") != "",
	}
}

func metadata(obj *unstructured.Unstructured, path ...string) string {
	return hypershift.String(obj, append([]string{"metadata"}, path...)...)
}

// PoolOf returns the name of the NodePool that a Secret, or an object of Cluster
// API or its provider, belongs to. Only a Secret's can be empty.
func PoolOf(obj *unstructured.Unstructured) string {
	_, pool, _ := strings.Cut(cmp.Or(metadata(obj, "annotations", hypershift.NodePoolAnnotation),
		metadata(obj, "annotations", hypershift.ShieldAnnotation)), "/")
	if obj.GetKind() == "Secret" {
		return pool
	}
	// A pool's MachineDeployment, or its in-place MachineSet, has the pool's name.
	return cmp.Or(pool, metadata(obj, "labels", deploymentLabel), metadata(obj, "labels", setLabel), obj.GetName())
}

// isOf reports whether a Machine is one of a MachineSet's. Cluster API puts a
// digest in the label where the set's name is too long for one.
func (m Machine) isOf(set string) bool {
	if len(set) <= validation.LabelValueMaxLength {
		return m.Set == set
	}
	hash := fnv.New32a()
	hash.Write([]byte(set))
	return m.Set == "hash_"+base64.RawURLEncoding.EncodeToString(hash.Sum(nil))+"_z"
}

// Machines returns those of the pool with this name.
func (v *View) Machines(pool string) []Machine { return v.machines[pool] }

// AllMachines returns those of every pool, sorted by name.
func (v *View) AllMachines() []Machine {
	machines := slices.Concat(slices.Collect(maps.Values(v.machines))...)
	slices.SortFunc(machines, func(a, b Machine) int { return cmp.Compare(a.Name, b.Name) })
	return machines
}

// Pool returns the NodePool with this name, and false if there is none.
func (v *View) Pool(name string) (hypershift.Pool, bool) {
	i, found := slices.BinarySearchFunc(v.Pools, name, func(pool hypershift.Pool, name string) int {
		return cmp.Compare(pool.GetName(), name)
	})
	if !found {
		return hypershift.Pool{}, false
	}
	return v.Pools[i], true
}

// PoolID names one of the cluster's NodePools.
func (v *View) PoolID(name string) ordering.ID {
	return ordering.NewID(hypershift.NodePools, v.ID.Namespace, name)
}

// Scaler returns a pool's MachineDeployment, or its in-place MachineSet, or nil.
func (v *View) Scaler(pool hypershift.Pool) *unstructured.Unstructured {
	resource, _ := pool.Scaler()
	return v.Object(v.InPlane(resource, pool.GetName()))
}

// sets returns a pool's MachineSets.
func (v *View) sets(pool string) []*unstructured.Unstructured {
	if v.setsOf == nil {
		v.setsOf = map[string][]*unstructured.Unstructured{}
		for _, set := range v.All(hypershift.MachineSets) {
			v.setsOf[PoolOf(set)] = append(v.setsOf[PoolOf(set)], set)
		}
	}
	return v.setsOf[pool]
}

// Secrets names the token and the user data that a pool's new nodes get. In a
// rollout the pool's annotation still names the old pair, which HyperShift
// deletes at once; its scaler names the new one.
func (v *View) Secrets(pool hypershift.Pool) (token, userData string) {
	if scaler := v.Scaler(pool); scaler != nil {
		userData = hypershift.String(scaler, "spec", "template", "spec", "bootstrap", "dataSecretName")
		if rest, ok := strings.CutPrefix(userData, "user-data-"); ok {
			return "token-" + rest, userData
		}
	}
	return pool.TokenName(), pool.UserDataName()
}

// Rollout says how it shows that a pool is replacing or upgrading its nodes, or
// is empty. No condition shows a change of image, proxy or TLS settings.
func (v *View) Rollout(pool hypershift.Pool) string {
	for _, condition := range []string{"UpdatingVersion", "UpdatingConfig", "UpdatingPlatformMachineTemplate"} {
		if hypershift.ConditionOf(pool.Unstructured, condition).True() {
			return condition
		}
	}
	old := pool.UserDataName()
	_, userData := v.Secrets(pool)
	if _, scaled := pool.Scaler(); !scaled && !v.Has(v.InPlane(hypershift.Secrets, old)) {
		for _, id := range v.List(hypershift.Secrets) {
			if hash, ok := strings.CutPrefix(id.Name, "user-data-"+pool.GetName()+"-"); ok && !strings.Contains(hash, "-") {
				userData = id.Name
			}
		}
	}
	if old != "" && userData != old {
		return "to " + userData
	}
	return ""
}

// hadNodes reports whether anything shows that a pool had nodes. Its own count
// is of those that are available, so 0 in an outage.
func (v *View) hadNodes(name string) bool {
	if len(v.machines[name]) > 0 ||
		slices.ContainsFunc(v.sets(name), func(set *unstructured.Unstructured) bool { return v.machinesHad(set) > 0 }) {
		return true
	}
	pool, ok := v.Pool(name)
	if !ok {
		return false
	}
	if scaler := v.Scaler(pool); scaler != nil {
		return pool.Nodes() > 0 || hypershift.MachinesHad(scaler) > 0
	}
	return pool.Nodes() > 0 || (pool.Ignited() || pool.Version() != "") && pool.WantsNodes()
}

func (v *View) hasNodes() bool {
	return len(v.machines) > 0 ||
		slices.ContainsFunc(v.Pools, func(pool hypershift.Pool) bool { return v.hadNodes(pool.GetName()) })
}

// had returns what the backup noted of the cluster, or nil.
func (v *View) had() *hypershift.Had {
	if v.Record == nil {
		return nil
	}
	return v.Record.Had
}

// machinesHad returns how many Machines must come back with a MachineSet.
func (v *View) machinesHad(set *unstructured.Unstructured) int {
	n := hypershift.MachinesHad(set)
	if had := v.had(); had != nil {
		return min(n, len(had.Machines[set.GetName()]))
	}
	return n
}

// Had returns what a backup notes of a live cluster. since reports whether an
// object has been there from the start of the backup.
func (v *View) Had(since func(*unstructured.Unstructured) bool) *hypershift.Had {
	had := &hypershift.Had{Machines: map[string][]string{}}
	lasting := func(obj *unstructured.Unstructured) bool {
		return obj != nil && metadata(obj, "deletionTimestamp") == "" && since(obj)
	}
	for _, pool := range v.Pools {
		if lasting(pool.Unstructured) {
			had.Pools = append(had.Pools, pool.GetName())
		}
	}
	for _, set := range v.All(hypershift.MachineSets) {
		for _, machine := range v.machines[PoolOf(set)] {
			if lasting(set) && machine.isOf(set.GetName()) &&
				lasting(v.Object(v.InPlane(hypershift.Machines, machine.Name))) {
				had.Machines[set.GetName()] = append(had.Machines[set.GetName()], machine.Name)
			}
		}
	}
	for _, service := range v.All(hypershift.Services) {
		if lasting(service) && hypershift.IsDialled(service) {
			had.Services = append(had.Services, service.GetName())
		}
	}
	return had
}
