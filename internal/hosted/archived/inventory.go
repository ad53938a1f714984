// Package archived fills the view of a hosted cluster from a backup. Of most
// objects it keeps only the name; a few kinds are kept whole.
package archived

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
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
	Machine *hosted.Machine
	// SecretType is empty for Opaque.
	SecretType string
	// Credentials are a Secret's or ConfigMap's certificates and kubeconfigs.
	Credentials []Credential
	// Signer says that a Secret holds a private key of a CA, or the one that
	// signs service account tokens.
	Signer bool
	// Immutable is known of a Secret or ConfigMap if contents were asked for.
	Immutable bool

	// digest is of the data of a key and, if contents were asked for, of a
	// ConfigMap or an immutable Secret.
	digest, binaryDigest string
	// flaw says why one of hosted.Signers cannot sign.
	flaw string
	// dated is the rest of such a signer's Content.
	dated *hosted.Content
	// json is the object but for managedFields, or the part that is kept of a
	// Secret or ConfigMap.
	json  string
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
	hosts    map[ordering.ID][]ordering.ID // by resource and namespace, with no name
}

// Options say how much to keep.
type Options struct {
	// Contents makes ConfigMaps and immutable Secrets comparable, at the cost of parsing each.
	Contents bool
}

// Load reads a backup.
func Load(read func(archive.Visitor) (archive.Summary, error), options Options) (*Inventory, error) {
	inv := &Inventory{facts: map[ordering.ID]*Facts{}, versions: map[schema.GroupResource]string{},
		hosts: map[ordering.ID][]ordering.ID{}}
	l := &loader{inv: inv, Options: options, seed: maphash.MakeSeed(), inspected: map[uint64]pki.State{}}
	l.decoded = map[string]int{}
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
		switch id.GroupResource {
		case hypershift.HostedClusters:
			inv.clusters = append(inv.clusters, id)
		case hypershift.Agents, hypershift.NMStateConfigs:
			where := ordering.NewID(id.GroupResource, id.Namespace, "")
			inv.hosts[where] = append(inv.hosts[where], id)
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
// see it: without any hold or fence. A HostedCluster keeps the annotation of a
// fence that holds, which dates its data. It returns nil for every other.
func (inv *Inventory) Object(id ordering.ID) *unstructured.Unstructured {
	obj := decode(id, inv.Facts(id).json)
	if obj == nil {
		return nil
	}
	var mark string
	var fenced bool
	if id.GroupResource == hypershift.HostedClusters {
		mark, fenced = fence.AsItStands(obj).GetAnnotations()[fence.Annotation]
	}
	if fence.Undo(obj) == nil && fenced {
		kube.Annotate(obj, fence.Annotation, mark)
	}
	return hold.Before(obj)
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
