package check

import (
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// checkGuest says what cluster the data holds, and holds that against the backup's objects.
func (s *subject) checkGuest(data *Data) {
	guest := data.Guest
	s.result.Guest = &report.Guest{
		Source: data.source, SHA256: data.SHA256, Revision: data.Revision, EtcdVersion: data.EtcdVersion,
		Version: guest.Version, Nodes: len(guest.Nodes), Namespaces: guest.Namespaces, Workloads: guest.Workloads,
		Secrets: data.Secrets(),
	}
	release := "no ClusterVersion"
	if guest.Version != "" {
		release = "OpenShift " + guest.Version
	}
	s.result.Looked(report.AreaGuest, fmt.Sprintf("%s, %s, %s, %s", release,
		report.Plural(len(guest.Nodes), "Node"), report.Plural(guest.Namespaces, "namespace"),
		report.Plural(guest.Workloads, "workload")))

	nodes := map[string]string{}
	for _, node := range guest.Nodes {
		nodes[node.Name] = node.ProviderID
	}
	s.result.Findings = append(s.result.Findings,
		s.reader().FitsGuest(hosted.Guest{ClusterID: guest.ClusterID, Nodes: nodes})...)
}
