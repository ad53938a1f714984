package live

import (
	"context"
	"fmt"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Filter is a Backup's filters, resolved against the API server. It tells what
// Velero takes by itself from what the user forbade: Velero drops the check for
// both when we add an item.
type Filter struct {
	scope.Selection
	resources          []kube.Resource
	included, excluded map[schema.GroupResource]bool
	// opaque says that a resource policy narrows the backup by kind or name, so
	// that nothing can be assumed to be in it.
	opaque bool
	// started is nil until Velero has begun the backup.
	started *metav1.Time
}

// policy is the part of a resource policy that filters objects.
type policy struct {
	IncludeExclude struct {
		IncludedNamespaced []string `json:"includedNamespaceScopedResources"`
		ExcludedNamespaced []string `json:"excludedNamespaceScopedResources"`
		ExcludedCluster    []string `json:"excludedClusterScopedResources"`
	} `json:"includeExcludePolicy"`
	Namespaced []struct{} `json:"namespacedFilterPolicies"`
}

// NewFilter resolves a Backup's filters.
func NewFilter(ctx context.Context, c *kube.Client, backup *velerov1.Backup) (*Filter, error) {
	resources, err := c.Resources()
	if err != nil {
		return nil, err
	}
	p, err := readPolicy(ctx, c, backup)
	if err != nil {
		return nil, err
	}
	f := &Filter{
		Selection: scope.OfBackup(backup), resources: resources, started: backup.Status.StartTimestamp,
		included: map[schema.GroupResource]bool{}, excluded: map[schema.GroupResource]bool{},
		opaque: len(p.Namespaced) > 0 || len(p.IncludeExclude.IncludedNamespaced) > 0,
	}
	spec := backup.Spec
	noClusterScope := spec.IncludeClusterResources != nil && !*spec.IncludeClusterResources
	includeAny, excludeAny := f.resolve(spec.IncludedResources), f.resolve(spec.ExcludedResources)
	includeNamespaced := f.resolve(spec.IncludedNamespaceScopedResources)
	excludeNamespaced := f.resolve(spec.ExcludedNamespaceScopedResources)
	excludeCluster := f.resolve(spec.ExcludedClusterScopedResources)
	includeCluster := f.resolve(spec.IncludedClusterScopedResources)
	policyNamespaced, policyCluster := f.resolve(p.IncludeExclude.ExcludedNamespaced), f.resolve(p.IncludeExclude.ExcludedCluster)
	for _, r := range resources {
		id := r.GroupResource
		included, excluded := len(spec.IncludedResources) == 0 || includeAny[id], excludeAny[id]
		// A Backup's own list overrules its policy's.
		if r.Namespaced {
			included = included && (len(spec.IncludedNamespaceScopedResources) == 0 || includeNamespaced[id])
			excluded = excluded || excludeNamespaced[id] || policyNamespaced[id] && !includeNamespaced[id]
		} else {
			excluded = excluded || noClusterScope || excludeCluster[id] || policyCluster[id] && !includeCluster[id]
		}
		f.included[id], f.excluded[id] = included && !excluded, excluded
	}
	return f, nil
}

func readPolicy(ctx context.Context, c *kube.Client, backup *velerov1.Backup) (policy, error) {
	var p policy
	if backup.Spec.ResourcePolicy == nil {
		return p, nil
	}
	configMap, err := kube.Find[corev1.ConfigMap](ctx, c, backup.Namespace, backup.Spec.ResourcePolicy.Name)
	if configMap == nil {
		return p, err
	}
	for _, text := range configMap.Data { // Velero allows one key, of any name
		if err := yaml.Unmarshal([]byte(text), &p); err != nil {
			return p, fmt.Errorf("reading the resource policy in %s: %w", kube.Describe(configMap), err)
		}
	}
	return p, nil
}

// resolve reads entries as Velero does: a glob over full names, or else the
// first resource that goes by that name.
func (f *Filter) resolve(entries []string) map[schema.GroupResource]bool {
	set := map[schema.GroupResource]bool{}
	for _, entry := range entries {
		wanted := schema.ParseGroupResource(strings.ToLower(entry))
		for _, r := range f.resources {
			if scope.IsGlob(entry) {
				set[r.GroupResource] = set[r.GroupResource] || scope.Matches(entry, r.String())
			} else if (r.Resource == wanted.Resource || slices.Contains(r.Aliases, wanted.Resource)) &&
				inGroup(r.Group, wanted.Group) {
				set[r.GroupResource] = true
				break
			}
		}
	}
	return set
}

// inGroup allows the shortened groups that kubectl does, as in "machines.cluster".
func inGroup(group, wanted string) bool {
	return wanted == "" || group == wanted || strings.HasPrefix(group, wanted+".")
}

// Lists reports whether the filter on resources lets this one through.
func (f *Filter) Lists(resource schema.GroupResource) bool { return f.included[resource] }

// Selects reports whether Velero comes to an object by the Backup's filters.
func (f *Filter) Selects(id ordering.ID, labels map[string]string) bool {
	return f.included[id.GroupResource] && f.Namespaces.Selects(id.Namespace) && f.SelectsLabels(labels) &&
		f.Exclusion(id, labels) == ""
}

// isSureToList reports whether Velero lists a resource in a namespace. A glob
// does not count: before 1.18 Velero takes it for a name, and lists nothing.
func (f *Filter) isSureToList(resource schema.GroupResource, namespace string) bool {
	return !f.opaque && f.included[resource] && !f.Excludes(namespace) &&
		(len(f.Include) == 0 || slices.Contains(f.Include, "*") || slices.Contains(f.Include, namespace))
}

// covers reports whether Velero takes a cluster's object without our asking.
func (f *Filter) covers(id ordering.ID, labels map[string]string) bool {
	switch id.GroupResource {
	case hypershift.PersistentVolumes: // each claim brings its own
		return f.included[id.GroupResource]
	case hypershift.Namespaces:
		return !f.ByLabel() && f.isSureToList(id.GroupResource, id.Name)
	}
	return f.isSureToList(id.GroupResource, id.Namespace) && f.SelectsLabels(labels)
}

// Exclusion returns how the user excluded an object, or "".
func (f *Filter) Exclusion(id ordering.ID, labels map[string]string) string {
	namespace := id.Namespace
	if id.GroupResource == hypershift.Namespaces {
		namespace = id.Name
	}
	switch {
	case namespace != "" && f.Excludes(namespace):
		return "the backup excludes namespace " + namespace
	case f.excluded[id.GroupResource]:
		return "the backup excludes " + id.GroupResource.String()
	case labels[velerov1.ExcludeFromBackupLabel] == "true":
		return "the label " + velerov1.ExcludeFromBackupLabel + " excludes it"
	}
	return ""
}
