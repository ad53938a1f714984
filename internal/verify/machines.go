package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// readMachines adds the provider's machines with their status, which the view
// lacks. The templates tell their kind where no Machine is left to.
func (s *state) readMachines(ctx context.Context, c *kube.Client) (err error) {
	reading := autorepair.Reading{ControlPlane: s.ControlPlane, Machines: s.All(hypershift.Machines), Now: s.now}
	for _, id := range s.Members {
		id.Resource = strings.Replace(id.Resource, "machinetemplates", "machines", 1)
		if hypershift.IsMachine(id.GroupResource) && id.GroupResource != hypershift.Machines {
			reading.Kinds = append(reading.Kinds, id.GroupResource)
		}
	}
	s.machines, s.infra, err = reading.Judge(ctx, c)
	return err
}

// checkMachines goes by the Machines alone: a NodePool's status is the one that
// the restore put back. It returns a summary.
func (s *state) checkMachines() string {
	healthy, total := 0, 0
	for _, machine := range s.machines {
		if machine.Node.State != autorepair.NodeDeleting {
			total++
			if s.checkNode(ordering.IDOf(machine.Unstructured), machine.Node) {
				healthy++
			}
		}
	}
	for _, pool := range s.Pools {
		s.checkSize(pool)
	}
	for id, obj := range s.infra {
		owned := slices.ContainsFunc(s.machines, func(m autorepair.Machine) bool {
			return autorepair.InfrastructureOf(m.Unstructured) == id
		})
		if !owned && obj.GetDeletionTimestamp() == nil && hypershift.String(obj, "spec", "providerID") != "" {
			s.add(report.InfrastructureWithoutMachine, id,
				"has no Machine, so nothing repairs or upgrades its instance "+hypershift.String(obj, "spec", "providerID"),
				"if its Machine was being deleted at the time of the backup, see that the instance is gone; "+
					"else run the restore again")
		}
	}
	return fmt.Sprintf("%d of %s healthy", healthy, report.Plural(total, "node"))
}

func (s *state) checkNode(id ordering.ID, node autorepair.Node) bool {
	switch node.State {
	case autorepair.NodeGone:
		remedy := "delete the Machine, which terminates whatever is left of its instance and makes a new one"
		if node.Vanished {
			remedy = s.command("--fix --wait") + " replaces one that came from a backup; else " + remedy
		}
		s.add(report.InstanceMissing, id, "has no instance: "+node.Why, remedy)
	case autorepair.NodeNotProvisioned:
		s.add(report.InstanceMissing, id, "has no instance yet: "+node.Why,
			"wait, with "+s.command("--wait")+", or read `kubectl -n "+s.ControlPlane+" logs deploy/capi-provider`")
	case autorepair.NodeUnconfirmed:
		s.add(report.NodeNotConfirmed, id, "is not known to have a Ready Node: "+node.Why,
			"wait, with "+s.command("--wait"))
	case autorepair.NodeNotReady:
		s.add(report.NodeNotReady, id, "has no Ready Node: "+node.Why,
			"see that the hostnames in spec.services lead to this control plane, and that the node can reach them; "+
				"then wait, with "+s.command("--wait"))
	case autorepair.NodeReady:
		if node.Why == "" {
			return true
		}
		s.add(report.NodeNotReady, id, "has a Node that is Ready but not healthy: "+node.Why,
			"look at that Node in the hosted cluster")
	case autorepair.NodeDeleting:
	}
	return false
}

// checkSize keeps a pool from passing because it has no Machine to be unhealthy.
func (s *state) checkSize(pool hypershift.Pool) {
	if pool.GetDeletionTimestamp() != nil {
		return
	}
	id := s.PoolID(pool.GetName())
	if _, scaled := pool.Scaler(); !scaled {
		if pool.WantsNodes() {
			s.add(report.NodeHealthNotChecked, id,
				"has no Machines on this platform, so its Nodes cannot be seen from here",
				"run `kubectl get nodes` in the hosted cluster")
		}
		return
	}
	want := max(hypershift.Int(pool.Unstructured, "spec", "replicas"),
		hypershift.Int(pool.Unstructured, "spec", "autoScaling", "min"))
	if scaler := s.Scaler(pool); scaler != nil {
		want = max(want, hypershift.Int(scaler, "spec", "replicas"))
	}
	have := len(slices.DeleteFunc(slices.Clone(s.Machines(pool.GetName())), func(m hosted.Machine) bool {
		return m.Deleting
	}))
	if int64(have) < want {
		s.add(report.TooFewMachines, id,
			fmt.Sprintf("has %d of the %s that it wants", have, report.Plural(int(want), "Machine")),
			"if the cluster is held, run the restore again; else wait for Cluster API to make new ones, with "+
				s.command("--wait"))
	}
}
