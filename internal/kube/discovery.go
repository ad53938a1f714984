package kube

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// Discoverer lists what the API server serves.
type Discoverer interface {
	ServerPreferredResources() ([]*metav1.APIResourceList, error)
}

// Resource is a resource that Velero can back up.
type Resource struct {
	schema.GroupResource
	Namespaced bool
	// Aliases are the other names that a user may write for it.
	Aliases []string
}

// Resources returns, in discovery's order of priority, the resources that
// Velero knows: an additional item of any other fails, and its parent with it.
// Like Velero, it passes over an API group that does not answer.
func (c *Client) Resources() ([]Resource, error) {
	lists, err := c.Discovery.ServerPreferredResources()
	if err != nil && (!discovery.IsGroupDiscoveryFailedError(err) || len(lists) == 0) {
		return nil, fmt.Errorf("discovering the API server's resources: %w", err)
	}
	var resources []Resource
	restorable := discovery.SupportsAllVerbs{Verbs: []string{"list", "create", "get", "delete"}}
	for _, list := range discovery.FilteredBy(restorable, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, r := range list.APIResources {
			resources = append(resources, Resource{
				GroupResource: schema.GroupResource{Group: version.Group, Resource: r.Name},
				Namespaced:    r.Namespaced,
				Aliases:       slices.Concat([]string{r.SingularName, strings.ToLower(r.Kind)}, r.ShortNames),
			})
		}
	}
	return resources, nil
}
