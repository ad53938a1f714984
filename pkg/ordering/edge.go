// Package ordering says how the objects of a hosted cluster depend on each
// other. Edges turns one object into its edges; a Graph of many gives what
// belongs to a cluster, and what each object needs restored before it.
//
// The package is pure, so the same edges serve a live cluster and an archive.
package ordering

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// ID names an object. Namespace is empty for a cluster-scoped one.
type ID struct {
	schema.GroupResource
	Namespace string
	Name      string
}

// NewID returns the ID of the named object.
func NewID(resource schema.GroupResource, namespace, name string) ID {
	return ID{GroupResource: resource, Namespace: namespace, Name: name}
}

// IDOf returns obj's ID. The resource is derived from the kind, which is exact
// for every kind that has edges or is the target of one.
func IDOf(obj *unstructured.Unstructured) ID {
	return NewID(resourceOf(obj.GroupVersionKind().GroupKind()), obj.GetNamespace(), obj.GetName())
}

func resourceOf(kind schema.GroupKind) schema.GroupResource {
	if kind.Group == hypershift.NetworkAttachments.Group && kind.Kind == "NetworkAttachmentDefinition" {
		return hypershift.NetworkAttachments
	}
	plural, _ := meta.UnsafeGuessKindToResource(kind.WithVersion(""))
	return plural.GroupResource()
}

// String returns the ID as "secrets clusters/pull-secret".
func (id ID) String() string {
	if id.Namespace == "" {
		return id.GroupResource.String() + " " + id.Name
	}
	return id.GroupResource.String() + " " + id.Namespace + "/" + id.Name
}

// Compare orders IDs by group, resource, namespace and name.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Group, other.Group), cmp.Compare(id.Resource, other.Resource),
		cmp.Compare(id.Namespace, other.Namespace), cmp.Compare(id.Name, other.Name))
}

// Relation is what an edge asks for. Each means that the target is backed up
// with the source.
type Relation string

// The relations.
const (
	// Includes asks for nothing more.
	Includes Relation = "includes"
	// Needs also asks that the target be restored first.
	Needs Relation = "needs"
	// Contains leads to a Namespace, and takes in every object in it.
	Contains Relation = "contains"
)

// Edge is one dependency.
type Edge struct {
	From, To ID
	Relation Relation
	// Reason is the field or key that makes the edge, such as "spec.pullSecret".
	Reason string
	// Optional says that a healthy cluster may lack the target.
	Optional bool
	// FeedsHash says that the target is an input of a NodePool's config hash.
	FeedsHash bool
}

func (e Edge) compare(other Edge) int {
	return cmp.Or(e.From.Compare(other.From), e.To.Compare(other.To),
		cmp.Compare(e.Reason, other.Reason), cmp.Compare(e.Relation, other.Relation))
}
