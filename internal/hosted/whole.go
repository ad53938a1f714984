package hosted

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// ifMissing is the remedy for a missing object.
func (v *View) ifMissing() string {
	return cmp.Or(v.IfMissing, "use another backup, or take a new one with this plugin and no filter that excludes it")
}

const (
	overwrite        = "restore with --existing-resource-policy update, which overwrites it unless a live neighbour uses it"
	missingService   = "is missing; nodes dial it, and a new one could get another address or port"
	missingHashInput = "is missing, but fed the pools' config hash; with another hash their nodes are replaced"
)

// Whole returns what the cluster needs and had, but lacks. A backup logs these
// findings and check prints them; a restore keeps the cluster held while one is
// an error, and so does verify --fix.
func (v *View) Whole() report.Findings {
	return append(v.MissingObjects(), v.MissingVolumes()...)
}

// MissingObjects is Whole but for etcd's volumes, of which check knows more.
func (v *View) MissingObjects() report.Findings {
	var f report.Findings
	if !v.Exists() {
		f.On(report.ClusterMissing, v.ID, "is missing", v.ifMissing())
		return f
	}
	// One finding says it all for a control plane that is absent as a whole.
	absent := v.Started() && !v.HasControlPlane()
	for _, edge := range v.Dangling {
		if v.poolOfEdge(edge) == "" && (!absent || edge.To.Namespace != v.ControlPlane) {
			v.missingReference(&f, edge)
		}
	}
	if absent {
		f.On(report.ControlPlaneMissing, NamespaceID(v.ControlPlane),
			"has nothing in it: no control plane, certificates, tokens or Machines", v.ifMissing())
		return f
	}
	if v.Started() {
		v.missingControlPlane(&f)
	}
	v.missingSigners(&f)
	for _, pool := range v.poolNames() {
		f = append(f, v.PoolWhole(pool)...)
	}
	v.missingSets(&f)
	v.missingHashInputs(&f)
	v.missingExpected(&f)
	if v.Held {
		f = append(f, v.UnboundAgents(v.Object)...)
	}
	f = append(f, v.kubeVirt()...)
	return f
}

func (v *View) missingReference(f *report.Findings, edge ordering.Edge) {
	wanted := fmt.Sprintf("is missing, but %s names it (%s)", edge.From, edge.Reason)
	byUser := edge.From.Group == hypershift.Group && strings.HasPrefix(edge.Reason, "spec.")
	switch {
	case edge.Optional && byUser && edge.To.GroupResource != hypershift.Roles:
		f.On(report.OptionalReferenceMissing, edge.To, wanted, "if it exists in the management cluster, "+v.ifMissing())
	case edge.Optional:
	// Velero creates a namespace for its objects. The others have rules of their own.
	case edge.To.GroupResource == hypershift.Namespaces, edge.To.GroupResource == hypershift.HostedControlPlanes,
		edge.To.GroupResource == hypershift.NodePools, edge.To.Group == hypershift.ClusterAPIGroup,
		edge.Reason == hypershift.ConfigVersionAnnotation:
	case edge.To.GroupResource == hypershift.Agents:
		f.On(report.AgentMissing, edge.To,
			"is missing, but "+edge.From.String()+" is bound to it, and would take any spare host",
			"include namespace "+edge.To.Namespace+" in the backup and in the restore")
	case edge.From.Group == hypershift.ClusterAPIGroup:
		f.On(report.InfrastructureMissing, edge.To, wanted, v.ifMissing())
	case edge.FeedsHash && !byUser:
		f.On(report.HashInputMissing, edge.To, wanted+", and the pools' config hash depends on it", v.ifMissing())
	default:
		f.On(report.ReferenceMissing, edge.To, wanted,
			"create it by hand, as it was, before the restore; else "+v.ifMissing())
	}
}

// UnboundAgents judges the LostHosts.
func (v *View) UnboundAgents(onTarget func(ordering.ID) *unstructured.Unstructured) (f report.Findings) {
	for _, edge := range v.LostHosts(onTarget) {
		if v.NewHosts {
			f.On(report.HostReplaced, edge.To,
				"is not bound to this cluster, so its Machine is replaced by one that takes a spare host",
				"see that there are enough spare hosts")
			continue
		}
		f.On(report.AgentMissing, edge.To,
			"is not bound to this cluster, so "+edge.From.String()+" would take any spare host",
			"if the cluster's deletion has wiped that host, give the command restore --allow-new-nodes; else "+overwrite)
	}
	return f
}

// LostHosts leads from each node's AgentMachine to an Agent that is on the target already, as a spare
// host or another cluster's. The provider also unbinds that of a Machine that is being deleted.
func (v *View) LostHosts(onTarget func(ordering.ID) *unstructured.Unstructured) (lost []ordering.Edge) {
	for _, machine := range v.AllMachines() {
		for _, edge := range v.Graph.From(v.InPlane(hypershift.AgentMachines, machine.Infrastructure)) {
			if machine.Deleting || machine.ProviderID == "" || edge.To.GroupResource != hypershift.Agents {
				continue
			}
			if agent := onTarget(edge.To); agent != nil && hypershift.BoundTo(agent) != v.ControlPlane {
				lost = append(lost, edge)
			}
		}
	}
	return lost
}

func (v *View) missingControlPlane(f *report.Findings) {
	if plane := v.InPlane(hypershift.HostedControlPlanes, v.ID.Name); !v.Has(plane) {
		f.On(report.ControlPlaneMissing, plane, "is missing", v.ifMissing())
	}
	for _, names := range v.dialledServices() {
		if !slices.ContainsFunc(names, func(name string) bool { return v.Has(v.InPlane(hypershift.Services, name)) }) {
			f.On(report.ServiceMissing, v.InPlane(hypershift.Services, names[0]), missingService, v.ifMissing())
		}
	}
}

// dialledServices returns, for each Service that must be there, the names that
// it may have. Without a record, a Deployment of the API server shows that the
// control plane had come as far as to make them.
func (v *View) dialledServices() (services [][]string) {
	if had := v.had(); had != nil {
		for _, name := range had.Services {
			services = append(services, []string{name})
		}
		return services
	}
	if !v.Has(v.InPlane(hypershift.Deployments, hypershift.APIServerName)) {
		return nil
	}
	services = append(services, []string{hypershift.APIServerName})
	for _, published := range v.Cluster.Published() {
		if names := published.Services(); published.Service != "APIServer" && published.Type != "Route" && len(names) > 0 {
			services = append(services, names)
		}
	}
	return services
}

// HashInputs returns the objects that feed the config hash of every pool, or
// that no reference names. A pool's own spec names the rest.
func (v *View) HashInputs() []ordering.ID {
	var inputs []ordering.ID
	for _, edge := range v.Graph.From(v.ID) {
		if edge.FeedsHash && v.Has(edge.To) {
			inputs = append(inputs, edge.To)
		}
	}
	for _, id := range v.List(hypershift.ConfigMaps) {
		if obj := v.Object(id); id.Namespace == v.ControlPlane && obj != nil && hypershift.FeedsConfigHash(obj) {
			inputs = append(inputs, id)
		}
	}
	slices.SortFunc(inputs, ordering.ID.Compare)
	return slices.Compact(inputs)
}

func (v *View) missingHashInputs(f *report.Findings) {
	if !v.hasNodes() {
		return
	}
	inputs := []ordering.ID{v.InPlane(hypershift.ConfigMaps, "ignition-config-fips"),
		v.InPlane(hypershift.ConfigMaps, "ignition-config-worker-ssh")}
	if v.Record == nil || v.Record.Upstream {
		f.On(report.HashInputsNotChecked, v.ID,
			"the backup did not record what fed its pools' config hashes, "+
				"so a missing ConfigMap of the Node Tuning Operator would not show",
			"take backups with this plugin")
	} else if len(v.Record.HashInputs) > 0 {
		inputs = nil
		for _, input := range v.Record.HashInputs {
			inputs = append(inputs, ordering.NewID(schema.ParseGroupResource(input.Resource), input.Namespace, input.Name))
		}
	}
	for _, id := range inputs {
		// Before the record counted only what was there at the start, it could name
		// the config of a pool that came too late for the archive.
		byPool := id.GroupResource == hypershift.ConfigMaps && id.Namespace != v.ControlPlane
		if !v.Has(id) && !byPool && !isFound(*f, id) {
			f.On(report.HashInputMissing, id, missingHashInput, v.ifMissing())
		}
	}
}

// isFound reports whether an object has a finding already.
func isFound(f report.Findings, id ordering.ID) bool {
	return slices.ContainsFunc(f, func(found report.Finding) bool { return found.ID == id })
}
