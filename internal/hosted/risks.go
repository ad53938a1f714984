package hosted

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Risks returns what does not stop a restore, but can cost nodes or data after it.
func (v *View) Risks() report.Findings {
	f := append(v.Addresses(), v.NoQuorum()...)
	for _, pool := range v.Pools {
		if how := v.Rollout(pool); how != "" {
			f.On(report.PoolRollingOut, v.PoolID(pool.GetName()),
				"was saved in mid-rollout ("+how+"); the rollout goes on after a restore, so nodes will be replaced",
				"use a backup from before or after the rollout")
		}
	}
	budget := v.InPlane(hypershift.PodDisruptionBudgets, hypershift.EtcdName)
	if v.Cluster.EtcdManaged() && v.Cluster.EtcdMembers() > 1 &&
		v.Has(v.InPlane(hypershift.StatefulSets, hypershift.EtcdName)) && !v.Has(budget) {
		f.On(report.EtcdBudgetMissing, budget,
			"is missing; until HyperShift makes it again, draining management nodes can cost etcd its quorum",
			v.ifMissing())
	}
	return f
}

// Addresses returns those that nodes depend on, and that would change on another
// management cluster.
func (v *View) Addresses() report.Findings {
	var f report.Findings
	private := v.Cluster.UsesPrivateLink()
	for _, published := range v.Cluster.Published() {
		api := published.Service == "APIServer"
		// A private cluster's nodes reach its routes under names of its own.
		if !published.ByNodes() || private && !api && published.Type == "Route" {
			continue
		}
		switch {
		case published.Address == "" && api:
			f.On(report.APIHostnameNotFixed, v.ID,
				fmt.Sprintf("publishes its API server by %s with no hostname; if the address changes in a restore, "+
					"its nodes lose the API server and are replaced",
					published.Type),
				"keep the API server's Service and load balancer if you can, and create clusters with a hostname in spec.services")
		case published.Address == "":
			f.On(report.AddressNotFixed, v.ID,
				fmt.Sprintf("publishes %s by %s with no hostname, "+
					"so its nodes know it under a name that another management cluster does not have",
					published.Service, published.Type),
				"restore onto the same management cluster, or make the old name lead to the new one; "+
					"create clusters with hostnames in spec.services")
		case published.IsIP():
			f.On(report.AddressNotFixed, v.ID,
				fmt.Sprintf("publishes %s at the IP address %s, which its nodes keep dialling after a move",
					published.Service, published.Address),
				"move that address to the new management cluster, or create clusters with hostnames in spec.services")
		}
	}
	return f
}

// NoQuorum warns of volumes that were copied while etcd was down. A snapshot
// cannot be taken then.
func (v *View) NoQuorum() report.Findings {
	if v.Method() != hypershift.VolumeSnapshot {
		return nil
	}
	ready := v.Cluster.EtcdMembers()
	pods, set := v.All(hypershift.Pods), v.Object(v.InPlane(hypershift.StatefulSets, hypershift.EtcdName))
	if slices.ContainsFunc(pods, func(pod *unstructured.Unstructured) bool { return hypershift.IsEtcdPod(pod.GetName()) }) {
		ready = hypershift.ReadyEtcdPods(pods)
	} else if set != nil && set.Object["status"] != nil {
		ready = int(hypershift.Int(set, "status", "readyReplicas"))
	}
	return QuorumFindings(v.Cluster, ready, len(v.EtcdClaims()))
}

// QuorumFindings is NoQuorum, given how many members are ready and have a PVC.
func QuorumFindings(cluster hypershift.Cluster, ready, claims int) report.Findings {
	if ready >= cluster.EtcdQuorum() || claims == 0 {
		return nil
	}
	var f report.Findings
	f.On(report.TakenWithoutQuorum,
		Key(cluster.GetNamespace(), cluster.GetName()),
		fmt.Sprintf("was saved while etcd had no quorum (%d ready, %d needed), so its data may be stale or damaged",
			ready, cluster.EtcdQuorum()),
		"prefer an earlier backup; repair etcd and take another")
	return f
}
