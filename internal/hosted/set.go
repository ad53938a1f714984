package hosted

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Set is objects that are at hand, such as those read from an API server.
type Set struct {
	Objects  map[ordering.ID]*unstructured.Unstructured
	Contents map[ordering.ID]Content
}

// NewSet returns an empty Set.
func NewSet() Set {
	return Set{Objects: map[ordering.ID]*unstructured.Unstructured{}, Contents: map[ordering.ID]Content{}}
}

// Map returns the set with each object replaced by what change returns, or left
// out for nil. The objects of s must not be changed.
func (s Set) Map(change func(ordering.ID, *unstructured.Unstructured) *unstructured.Unstructured) Set {
	mapped := Set{Objects: make(map[ordering.ID]*unstructured.Unstructured, len(s.Objects)), Contents: s.Contents}
	for id, obj := range s.Objects {
		if obj = change(id, obj); obj != nil {
			mapped.Objects[id] = obj
		}
	}
	return mapped
}

// View returns the cluster of a HostedCluster, which need not be in the set.
func (s Set) View(cluster ordering.ID) *View {
	graph := &ordering.Graph{}
	plane := []ordering.Edge{{
		From: cluster, To: NamespaceID(hypershift.ControlPlaneNamespace(cluster.Namespace, cluster.Name)),
		Relation: ordering.Contains, Reason: "control-plane namespace", Optional: true,
	}}
	if s.Objects[cluster] != nil {
		plane = nil
	}
	for id, obj := range s.Objects {
		graph.Add(id, append(ordering.Edges(id, obj), plane...)...)
		plane = nil
	}
	return NewView(cluster, graph, s)
}

// Object implements Objects.
func (s Set) Object(id ordering.ID) *unstructured.Unstructured { return s.Objects[id] }

// Machine implements Objects.
func (s Set) Machine(id ordering.ID) Machine { return MachineOf(s.Objects[id]) }

// Content implements Objects.
func (s Set) Content(id ordering.ID) Content { return s.Contents[id] }

// Hosts implements Objects.
func (s Set) Hosts(resource schema.GroupResource, namespace string) []ordering.ID {
	var ids []ordering.ID
	for id := range s.Objects {
		if id.GroupResource == resource && id.Namespace == namespace {
			ids = append(ids, id)
		}
	}
	return ids
}

// Content is what can be compared of a Secret's or ConfigMap's data without
// keeping it. A field is empty if it is not known.
type Content struct {
	Digest string
	// Server is the API address in a kubeconfig.
	Server string
	// Flaw says why one of the Signers cannot sign.
	Flaw string
	// Changed is when a signer's data was last written, as far as its metadata tells.
	Changed metav1.Time
	// Repaired says that the command repair wrote it.
	Repaired bool
}

// Dated returns the Content with what the object's metadata says of it.
func (c Content) Dated(obj *unstructured.Unstructured) Content {
	// Velero brings back the times of the writes, and not that of the creation.
	if !isRestored(obj) {
		c.Changed = obj.GetCreationTimestamp()
	}
	for _, write := range obj.GetManagedFields() {
		if write.Time != nil && write.Time.After(c.Changed.Time) && write.FieldsV1 != nil &&
			bytes.Contains(write.FieldsV1.Raw, []byte(`"f:data"`)) {
			c.Changed = *write.Time
		}
	}
	c.Repaired = c.Digest != "" && obj.GetAnnotations()[hypershift.RepairedAnnotation] == c.Digest
	return c
}

func isRestored(obj *unstructured.Unstructured) bool {
	return obj.GetLabels()[velerov1.RestoreNameLabel] != ""
}

// Digest returns a fingerprint of an object's data, as the API server spells it.
func Digest(data map[string]string) string {
	hash := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(data)) {
		fmt.Fprintf(hash, "%d %s %d %s", len(key), key, len(data[key]), data[key])
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// DigestOf is Digest for a whole Secret or ConfigMap.
func DigestOf(obj *unstructured.Unstructured) string {
	data, _, _ := unstructured.NestedStringMap(obj.Object, "data")
	return Digest(data)
}
