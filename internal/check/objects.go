package check

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const (
	rootCA = "root-ca"

	retake            = "use another backup, or take a new one with this plugin and no filter that excludes it"
	unreadableMessage = "its file is not a JSON object, so Velero cannot restore it"
	unreadableRemedy  = "download the backup again; if the file was edited, save it as UTF-8 with no byte order mark"
)

func (s *subject) inPlane(resource schema.GroupResource, name string) ordering.ID {
	return ordering.NewID(resource, s.controlPlane, name)
}

func (s *subject) poolID(pool hypershift.Pool) ordering.ID {
	return ordering.NewID(hypershift.NodePools, pool.GetNamespace(), pool.GetName())
}

func (s *subject) unreadable(id ordering.ID) {
	s.add(report.ObjectUnreadable, id, unreadableMessage, unreadableRemedy)
}

// hasPlane reports whether anything in the control-plane namespace was saved.
func (s *subject) hasPlane() bool {
	return slices.ContainsFunc(s.Closure, func(id ordering.ID) bool { return id.Namespace == s.controlPlane })
}

func (s *subject) checkObjects() {
	machines := 0
	for _, pool := range s.Machines {
		machines += len(pool)
	}
	s.result.Looked(report.AreaObjects, fmt.Sprintf("%s, %s, %s",
		report.Plural(len(s.Closure), "object"), report.Plural(len(s.Pools), "pool"), report.Plural(machines, "Machine")))
	for _, id := range s.Unreadable {
		if _, found := slices.BinarySearchFunc(s.Closure, id, ordering.ID.Compare); found {
			s.unreadable(id)
		}
	}
	if s.recordErr != nil {
		s.add(report.ObjectUnreadable, s.id, s.recordErr.Error(), "a restore will refuse this HostedCluster until that is done")
	}

	hasPlane := s.hasPlane()
	missing := map[ordering.ID]bool{}
	for _, edge := range s.Dangling {
		// One finding says it all for a control plane that is absent as a whole.
		if hasPlane || edge.To.Namespace != s.controlPlane && edge.Relation != ordering.Contains {
			missing[edge.To] = s.checkEdge(edge) || missing[edge.To]
		}
	}
	if !hasPlane {
		s.add(report.ControlPlaneMissing, ordering.NewID(hypershift.Namespaces, "", s.controlPlane),
			"the backup has nothing from this namespace: no control plane, certificates, tokens or Machines", retake)
		return
	}
	s.checkSigners()
	s.checkMachines()
	s.checkHashInputs(missing)
}

// checkEdge reports whether it made a finding of an edge that leads nowhere.
func (s *subject) checkEdge(edge ordering.Edge) bool {
	wanted := fmt.Sprintf("is not in the backup, but %s names it (%s)", edge.From, edge.Reason)
	byUser := edge.From.Group == hypershift.Group && strings.HasPrefix(edge.Reason, "spec.")
	switch {
	case edge.To.GroupResource == hypershift.HostedControlPlanes:
		s.add(report.ControlPlaneMissing, edge.To, "is not in the backup", retake)
	case edge.Relation == ordering.Contains:
		// Velero creates a namespace for its objects, and HyperShift labels it.
		return false
	case edge.Optional && byUser:
		s.add(report.OptionalReferenceMissing, edge.To, wanted, "if it exists in the management cluster, "+retake)
	case edge.Optional:
		return false
	case edge.Reason == hypershift.ConfigVersionAnnotation:
		s.add(report.TokenMissing, edge.To, "is not in the backup, but is the current one of "+edge.From.String()+"; HyperShift would make a new one that no node has used", retake)
	case edge.To.GroupResource == hypershift.NodePools:
		s.add(report.NodePoolMissing, edge.To, "is not in the backup, though its token or user-data Secrets are", retake)
	case edge.From.GroupResource == hypershift.NodePools && edge.To.Group == hypershift.ClusterAPIGroup:
		s.add(report.MachinesMissing, edge.To, "is not in the backup, though "+edge.From.String()+" has nodes; they would be replaced", retake)
	case edge.From.Group == hypershift.ClusterAPIGroup:
		s.add(report.InfrastructureMissing, edge.To, wanted, retake)
	case edge.FeedsHash && !byUser:
		s.add(report.HashInputMissing, edge.To, wanted+", and the pools' config hash depends on it", retake)
	default:
		s.add(report.ReferenceMissing, edge.To, wanted, "create it by hand, as it was, before the restore; else "+retake)
	}
	return true
}

// checkSigners looks for the keys that HyperShift would silently make anew.
func (s *subject) checkSigners() {
	for _, signer := range []struct{ name, loss string }{
		{rootCA, "with a new root CA, no node or client would trust the API server"},
		{"cluster-signer-ca", "with a new signer, the API server would refuse the kubelets' certificates"},
		{"sa-signing-key", "with a new key, every service account token would be refused"},
	} {
		id := s.inPlane(hypershift.Secrets, signer.name)
		switch facts := s.Facts(id); {
		case !s.Graph.Has(id):
			s.add(report.SigningKeyMissing, id, "is not in the backup; "+signer.loss, retake)
		case facts.Unreadable, s.Cluster.GetAnnotations()[ownPKIAnnotation] != "":
		case !facts.Signer:
			s.add(report.SigningKeyMissing, id, "lacks its private key; "+signer.loss, "use another backup")
		case signer.name == rootCA && len(facts.Credentials) == 0:
			s.add(report.SigningKeyMissing, id, "lacks its certificate; "+signer.loss, "use another backup")
		}
	}
}

// ownPKIAnnotation marks a cluster whose certificates someone else issues.
const ownPKIAnnotation = hypershift.Group + "/disable-pki-reconciliation"

func (s *subject) checkMachines() {
	for _, pool := range s.Pools {
		scaler, scaled := pool.Scaler()
		// Without the scaler there is a finding already.
		if saved := len(s.Machines[pool.GetName()]); scaled && s.Graph.Has(s.inPlane(scaler, pool.GetName())) && int64(saved) < pool.Nodes() {
			s.add(report.MachinesMissing, s.poolID(pool), fmt.Sprintf("has %s, but the backup has %s for it; Cluster API would make new ones",
				report.Plural(int(pool.Nodes()), "node"), report.Plural(saved, "Machine")), retake)
		}
	}
}

func (s *subject) checkHashInputs(reported map[ordering.ID]bool) {
	if len(s.Pools) == 0 {
		return
	}
	var inputs []hypershift.Input
	if s.record != nil && !s.record.Upstream {
		inputs = s.record.HashInputs
	} else {
		for _, name := range []string{"ignition-config-fips", "ignition-config-worker-ssh"} {
			inputs = append(inputs, hypershift.Input{Resource: hypershift.ConfigMaps.Resource, Namespace: s.controlPlane, Name: name})
		}
		s.add(report.HashInputsNotChecked, s.id, "the backup did not record what fed its pools' config hashes, so a missing ConfigMap of the Node Tuning Operator would not show",
			"take backups with this plugin")
	}
	for _, input := range inputs {
		id := ordering.NewID(schema.ParseGroupResource(input.Resource), input.Namespace, input.Name)
		if !s.Graph.Has(id) && !reported[id] {
			s.add(report.HashInputMissing, id, "is not in the backup, but fed the pools' config hash; with another hash their nodes are replaced", retake)
		}
	}
}
