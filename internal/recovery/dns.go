package recovery

import (
	"context"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

var routes = schema.GroupResource{Group: "route.openshift.io", Resource: "routes"}

// externalDNSAnnotation is how HyperShift gives a load balancer its hostname.
const externalDNSAnnotation = "external-dns.alpha.kubernetes.io/hostname"

// DNSRecord says where a hostname of spec.services must lead.
type DNSRecord struct {
	Name string `json:"name"`
	// Type and Value are empty while the address does not exist, and for a node
	// port, which any node of the management cluster serves.
	Type  string `json:"type,omitempty"`
	Value string `json:"value,omitempty"`
	// NodePort says that Name is the address of a node port.
	NodePort bool `json:"nodePort,omitempty"`
}

func (r DNSRecord) known() bool { return r.Value != "" || r.NodePort }

func (r DNSRecord) String() string {
	switch {
	case r.NodePort:
		return r.Name + " must lead to nodes of this management cluster"
	case r.Value == "":
		return r.Name + " has no address here yet"
	}
	return r.Name + " " + r.Type + " " + r.Value
}

func readRecords(ctx context.Context, c *kube.Client, cluster hypershift.Cluster) ([]DNSRecord, error) {
	services, err := c.All(ctx, hypershift.Services, cluster.ControlPlane())
	if err != nil {
		return nil, err
	}
	published, err := c.All(ctx, routes, cluster.ControlPlane())
	return records(cluster, services, published), err
}

// records returns one record for each fixed address of a cluster, given its
// control plane's Services and Routes.
func records(cluster hypershift.Cluster, services, published []*unstructured.Unstructured) []DNSRecord {
	var all []DNSRecord
	for _, entry := range cluster.Published() {
		record := DNSRecord{Name: entry.Address}
		switch entry.Type {
		case "LoadBalancer":
			record.Value = balancerOf(services, func(s *unstructured.Unstructured) bool {
				return s.GetAnnotations()[externalDNSAnnotation] == entry.Address ||
					slices.Contains(entry.Services(), s.GetName())
			})
		case "Route":
			record.Value = routerOf(entry.Address, services, published)
		case "NodePort":
			record.NodePort = true
		}
		if record.Value != "" {
			record.Type = recordType(record.Value)
		}
		if record.Name != "" && !slices.ContainsFunc(all, func(other DNSRecord) bool { return other.Name == record.Name }) {
			all = append(all, record)
		}
	}
	return all
}

func balancerOf(services []*unstructured.Unstructured, is func(*unstructured.Unstructured) bool) string {
	for _, service := range services {
		if address := hypershift.BalancerAddress(service); address != "" && is(service) {
			return address
		}
	}
	return ""
}

// routerOf prefers the control plane's own router, if it has one: the
// management cluster's router may admit the same Route, and is the wrong target.
func routerOf(hostname string, services, published []*unstructured.Unstructured) string {
	own := func(s *unstructured.Unstructured) bool {
		return s.GetName() == "router" && hypershift.String(s, "spec", "type") == "LoadBalancer"
	}
	if slices.ContainsFunc(services, own) {
		return balancerOf(services, own)
	}
	for _, route := range published {
		if ingress := hypershift.Objects(route, "status", "ingress"); hypershift.String(route, "spec",
			"host") == hostname &&
			len(ingress) > 0 {
			return hypershift.String(ingress[0], "routerCanonicalHostname")
		}
	}
	return ""
}

func recordType(value string) string {
	switch address, err := netip.ParseAddr(value); {
	case err != nil:
		return "CNAME"
	case address.Is4():
		return "A"
	}
	return "AAAA"
}
