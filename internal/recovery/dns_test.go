package recovery

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

func TestRecords(t *testing.T) {
	parse := func(texts ...string) (objects []*unstructured.Unstructured) {
		for _, text := range texts {
			obj := &unstructured.Unstructured{}
			if err := yaml.Unmarshal([]byte(text), &obj.Object); err != nil {
				t.Fatal(err)
			}
			objects = append(objects, obj)
		}
		return objects
	}
	const (
		route    = `{type: Route, route: {hostname: api.example.com}}`
		balancer = `{type: LoadBalancer, loadBalancer: {hostname: api.example.com}}`
	)
	service := func(name, ingress string) string {
		return fmt.Sprintf(`{metadata: {name: %s}, spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [%s]}}}`, name, ingress)
	}
	routes := parse(`{spec: {host: other.example.com}, status: {ingress: [{routerCanonicalHostname: wrong}]}}`,
		`{spec: {host: api.example.com}, status: {ingress: [{routerCanonicalHostname: apps.example.com}]}}`)
	for _, test := range []struct {
		strategy string
		services []string
		want     string
	}{
		{route, nil, "[api.example.com CNAME apps.example.com]"},
		{route, []string{service("router", "{hostname: own.example.com}")}, "[api.example.com CNAME own.example.com]"},
		{route, []string{service("router", "")}, "[api.example.com has no address here yet]"},
		{balancer, []string{service("another", "{ip: 192.0.2.9}"), service("kube-apiserver", "{ip: 192.0.2.1}")}, "[api.example.com A 192.0.2.1]"},
		{balancer, []string{service("kube-apiserver", `{ip: "2001:db8::1"}`)}, "[api.example.com AAAA 2001:db8::1]"},
		{`{type: NodePort, nodePort: {address: nodes.example.com}}`, nil, "[nodes.example.com must lead to nodes of this management cluster]"},
		{`{type: LoadBalancer}`, []string{service("kube-apiserver", "{ip: 192.0.2.1}")}, "[]"},
	} {
		cluster := parse(`{spec: {services: [{service: APIServer, servicePublishingStrategy: ` + test.strategy + `}]}}`)[0]
		if got := fmt.Sprint(records(hypershift.Cluster{Unstructured: cluster}, parse(test.services...), routes)); got != test.want {
			t.Errorf("%s with %v: %s, want %s", test.strategy, test.services, got, test.want)
		}
	}
}
