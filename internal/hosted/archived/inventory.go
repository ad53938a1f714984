// Package archived keeps what check and verify need to know about a backup's
// objects. For most that is only the name; a few kinds are kept whole.
package archived

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Facts is what is known of one object.
type Facts struct {
	// Unreadable says that the object's file is not a JSON object.
	Unreadable bool
	// Held says that a restore had a hold on it when the backup was taken.
	Held bool
	// Machine is set for a Cluster API Machine.
	Machine *Machine
	// SecretType is empty for Opaque.
	SecretType string
	// Credentials are a Secret's or ConfigMap's certificates and kubeconfigs.
	Credentials []Credential
	// Signer says that a Secret holds a private key of a CA, or the one that
	// signs service account tokens.
	Signer bool

	json  string // the whole object but for managedFields, if it is kept
	edges []ordering.Edge
}

// Inventory is a backup that was read to its end.
type Inventory struct {
	archive.Summary
	Graph ordering.Graph
	// Unreadable lists the objects whose Facts say so.
	Unreadable []ordering.ID

	facts    map[ordering.ID]*Facts
	clusters []ordering.ID
	versions map[schema.GroupResource]string
}

// Load reads a backup. If only is not nil, it names the namespaces of
// interest: their ConfigMaps are kept whole too, and all others are passed over.
func Load(read func(archive.Visitor) (archive.Summary, error), only []string) (*Inventory, error) {
	inv := &Inventory{facts: map[ordering.ID]*Facts{}, versions: map[schema.GroupResource]string{}}
	l := &loader{inv: inv, only: only, seed: maphash.MakeSeed(), inspected: map[uint64]pki.State{}}
	var err error
	if inv.Summary, err = read(l.visit); err != nil {
		return nil, err
	}
	// Only now is it certain which copy of each object counts.
	for id, facts := range inv.facts {
		inv.Graph.Add(id, facts.edges...)
		facts.edges = nil
		if facts.Unreadable {
			inv.Unreadable = append(inv.Unreadable, id)
		}
		if id.GroupResource == hypershift.HostedClusters {
			inv.clusters = append(inv.clusters, id)
		}
	}
	slices.SortFunc(inv.clusters, ordering.ID.Compare)
	return inv, nil
}

// IDOf returns the ID of an object in an archive.
func IDOf(key archive.Key) ordering.ID {
	return ordering.NewID(schema.ParseGroupResource(key.Resource), key.Namespace, key.Name)
}

// Clusters returns the HostedClusters, sorted.
func (inv *Inventory) Clusters() []ordering.ID { return inv.clusters }

// Facts returns the zero Facts for an object that has none, or is absent.
func (inv *Inventory) Facts(id ordering.ID) Facts {
	if facts := inv.facts[id]; facts != nil {
		return *facts
	}
	return Facts{}
}

// Version returns the API version in which a resource was archived, or "".
func (inv *Inventory) Version(resource schema.GroupResource) string { return inv.versions[resource] }

// Object returns a new copy of an object that is kept whole, as a restore would
// see it: without any hold. It returns nil for every other.
func (inv *Inventory) Object(id ordering.ID) *unstructured.Unstructured {
	obj := decode(id, inv.Facts(id).json)
	if obj == nil || !hold.IsHeld(obj) {
		return obj
	}
	if id.GroupResource == hypershift.NodePools {
		obj = hold.PoolBefore(obj).Unstructured
	}
	hold.Undo(obj)
	return obj
}

func decode(id ordering.ID, json string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	if json == "" || utiljson.Unmarshal([]byte(json), &obj.Object) != nil {
		return nil
	}
	// A restore goes by the path, too.
	obj.SetNamespace(id.Namespace)
	obj.SetName(id.Name)
	return obj
}

// withoutManagedFields drops what is often the larger half of an object.
func withoutManagedFields(json string) string {
	fields := gjson.Get(json, "metadata.managedFields")
	if fields.Index == 0 {
		return json
	}
	return strings.Join([]string{json[:fields.Index], json[fields.Index+len(fields.Raw):]}, "[]")
}
