package report

import "strings"

// newShortener turns the commonest long resource names into their kinds, for
// the table. JSON keeps the names that kubectl takes without doubt.
func newShortener() *strings.Replacer {
	return strings.NewReplacer(
		"hostedclusters.hypershift.openshift.io ", "HostedCluster ",
		"hostedcontrolplanes.hypershift.openshift.io ", "HostedControlPlane ",
		"nodepools.hypershift.openshift.io ", "NodePool ",
		"machinedeployments.cluster.x-k8s.io ", "MachineDeployment ",
		"machinesets.cluster.x-k8s.io ", "MachineSet ",
		"machines.cluster.x-k8s.io ", "Machine ",
		"clusters.cluster.x-k8s.io ", "Cluster ",
		".infrastructure.cluster.x-k8s.io ", " ",
	)
}

// object shortens a name that stands alone, and so cannot be a word of prose.
func (p *Page) object(name string) string {
	resource, rest, _ := strings.Cut(name, " ")
	kinds := map[string]string{"secrets": "Secret", "configmaps": "ConfigMap", "namespaces": "Namespace",
		"persistentvolumeclaims": "PersistentVolumeClaim"}
	if kind, ok := kinds[resource]; ok && rest != "" {
		return kind + " " + rest
	}
	return p.shorten.Replace(name)
}
