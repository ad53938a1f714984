package hypershift

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// APIServerName is that of the API server's Deployment and Service.
const APIServerName = "kube-apiserver"

// publishedBy names the Services behind an entry of spec.services. Most
// platforms put a proxy before the ignition server.
var publishedBy = map[string][]string{
	"APIServer":    {APIServerName},
	"Ignition":     {"ignition-server-proxy", "ignition-server"},
	"Konnectivity": {"konnectivity-server"},
	"OAuthServer":  {"oauth-openshift"},
}

// balancers stand before the API server, or before all of a cluster's routes.
var balancers = []string{"kube-apiserverlb", "kube-apiserver-private", "router", "private-router"}

// Published is an entry of spec.services.
type Published struct {
	Service, Type string
	// Address is the hostname or address that the user fixed, or "".
	Address string
}

// Published returns how the control plane is reached from outside.
func (c Cluster) Published() []Published {
	var all []Published
	for _, entry := range Objects(c.Unstructured, "spec", "services") {
		field := func(path ...string) string {
			return String(entry, append([]string{"servicePublishingStrategy"}, path...)...)
		}
		all = append(all, Published{String(entry, "service"), field("type"),
			cmp.Or(field("loadBalancer", "hostname"), field("route", "hostname"), field("nodePort", "address"))})
	}
	return all
}

// Services returns the names that the entry's Service may have.
func (p Published) Services() []string { return publishedBy[p.Service] }

// ByNodes reports whether nodes dial it. Only people dial the OAuth server.
func (p Published) ByNodes() bool { return p.Service != "OAuthServer" && len(p.Services()) > 0 }

// IsIP reports whether the address is a number, and not a name that DNS can move.
func (p Published) IsIP() bool {
	_, err := netip.ParseAddr(p.Address)
	return err == nil
}

// MayBeDialled reports whether a Service of this name can be IsDialled.
func MayBeDialled(name string) bool {
	for _, names := range publishedBy {
		if slices.Contains(names, name) {
			return true
		}
	}
	return slices.Contains(balancers, name)
}

// IsDialled reports whether a Service in a control-plane namespace has an address
// or port that is known outside the management cluster, or is the API server's.
func IsDialled(service *unstructured.Unstructured) bool {
	kind := String(service, "spec", "type")
	return service.GetName() == APIServerName ||
		(kind == "NodePort" || kind == "LoadBalancer") && MayBeDialled(service.GetName())
}

// NodePorts returns, by port number, the node ports of a Service that nodes
// dial. A load balancer's are between it and the management cluster.
func NodePorts(service *unstructured.Unstructured) map[int64]int64 {
	ports := map[int64]int64{}
	if String(service, "spec", "type") == "NodePort" && IsDialled(service) {
		for _, port := range Objects(service, "spec", "ports") {
			if nodePort := Int(port, "nodePort"); nodePort != 0 {
				ports[Int(port, "port")] = nodePort
			}
		}
	}
	return ports
}

// BalancerAddress returns the hostname or IP address of a Service's load balancer, or "".
func BalancerAddress(service *unstructured.Unstructured) string {
	for _, ingress := range Objects(service, "status", "loadBalancer", "ingress") {
		return cmp.Or(String(ingress, "hostname"), String(ingress, "ip"))
	}
	return ""
}
