package check

import (
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

func (s *subject) checkRisks() {
	s.result.Looked(report.AreaRisks, "")
	held := s.Facts(s.id).Held
	for _, pool := range s.Pools {
		held = held || s.Facts(s.poolID(pool)).Held
		if condition := archived.Rollout(pool); condition != "" {
			s.add(report.PoolRollingOut, s.poolID(pool), "was saved in mid-rollout ("+condition+"); the rollout goes on after a restore, so nodes will be replaced",
				"use a backup from before or after the rollout")
		}
	}
	if held {
		s.add(report.TakenDuringRestore, s.id, "was being restored when this backup was taken; the hold is not restored, but objects may not have arrived yet",
			"prefer the backup that that restore was from, or take a new one")
	}
	s.checkHostname()
	budget := s.inPlane(hypershift.PodDisruptionBudgets, hypershift.EtcdName)
	if s.Cluster.EtcdManaged() && s.Cluster.EtcdMembers() > 1 && s.hasPlane() && !s.Graph.Has(budget) {
		s.add(report.EtcdBudgetMissing, budget, "is not in the backup; until HyperShift makes it again, draining management nodes can cost etcd its quorum", retake)
	}
}

// checkHostname looks for the address that nodes and kubeconfigs have for the
// API server. Without one, it is whatever the new load balancer or router is called.
func (s *subject) checkHostname() {
	for _, service := range hypershift.Objects(s.Cluster.Unstructured, "spec", "services") {
		if hypershift.String(service, "service") != "APIServer" {
			continue
		}
		field := func(path ...string) string {
			return hypershift.String(service, append([]string{"servicePublishingStrategy"}, path...)...)
		}
		if field("loadBalancer", "hostname")+field("route", "hostname")+field("nodePort", "address") == "" {
			s.add(report.APIHostnameNotFixed, s.id,
				fmt.Sprintf("publishes its API server by %s with no hostname; if the address changes in a restore, its nodes lose the API server and are replaced", field("type")),
				"keep the API server's Service and load balancer if you can, and create clusters with a hostname in spec.services")
		}
	}
}
