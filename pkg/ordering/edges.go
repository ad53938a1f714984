package ordering

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation/path"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Edges returns, sorted, the edges that obj declares. Most start at id; some
// end there, as when a NodePool names the HostedCluster that includes it.
// Missing and malformed fields give no edge.
func Edges(id ID, obj *unstructured.Unstructured) []Edge {
	var edges []Edge
	for _, ref := range references[id.GroupResource] {
		walk(obj.Object, strings.Split(ref.path, "."), "", func(field string, value any) {
			edges = append(edges, Edge{
				From: id, To: ref.resolve(id, value), Relation: ref.relation,
				Reason: field, Optional: ref.optional, FeedsHash: ref.feedsHash,
			})
		})
	}
	if rule := rules[id.GroupResource]; rule != nil {
		edges = append(edges, rule(id, obj)...)
	}
	edges = slices.DeleteFunc(edges, func(e Edge) bool { return !e.From.valid() || !e.To.valid() })
	slices.SortFunc(edges, Edge.compare)
	return edges
}

// valid refuses names that would leave their folder in Velero's archive.
func (id ID) valid() bool {
	return id.Resource != "" && id.Name != "" &&
		len(path.IsValidPathSegmentName(id.Name)) == 0 && len(path.IsValidPathSegmentName(id.Namespace)) == 0
}

// walk calls found for each value at steps, with its path as a user would write it.
func walk(value any, steps []string, trail string, found func(field string, value any)) {
	if len(steps) == 0 {
		found(trail[1:], value)
		return
	}
	parent, _ := value.(map[string]any)
	key, each := strings.CutSuffix(steps[0], "[]")
	child, ok := parent[key]
	if !ok {
		return
	}
	if !each {
		walk(child, steps[1:], trail+"."+key, found)
		return
	}
	list, _ := child.([]any)
	for i, element := range list {
		walk(element, steps[1:], fmt.Sprintf("%s.%s[%d]", trail, key, i), found)
	}
}

func (r reference) resolve(from ID, value any) ID {
	if name, ok := value.(string); ok {
		return NewID(r.target, from.Namespace, name)
	}
	fields, _ := value.(map[string]any)
	field := func(key string) string { s, _ := fields[key].(string); return s }
	target := r.target
	if target.Empty() && field("kind") != "" {
		// Cluster API v1beta1 gives apiVersion, v1beta2 apiGroup. A reference
		// with neither stays in its own group.
		group, _, _ := strings.Cut(field("apiVersion"), "/")
		target = resourceOf(schema.GroupKind{Group: cmp.Or(field("apiGroup"), group, from.Group), Kind: field("kind")})
	}
	return NewID(target, cmp.Or(field("namespace"), from.Namespace), field("name"))
}

// rules give the edges that follow from names, labels and annotations.
var rules = map[schema.GroupResource]func(ID, *unstructured.Unstructured) []Edge{
	hypershift.HostedClusters:         clusterEdges,
	hypershift.HostedControlPlanes:    controlPlaneEdges,
	hypershift.NodePools:              poolEdges,
	hypershift.Secrets:                secretEdges,
	hypershift.Machines:               machineEdges,
	hypershift.MachineSets:            machineEdges,
	hypershift.MachineDeployments:     machineEdges,
	hypershift.PersistentVolumeClaims: claimEdges,
	hypershift.Agents:                 agentEdges,
}
