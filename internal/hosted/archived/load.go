package archived

import (
	"bytes"
	"hash/maphash"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// loader parses as little as it can: a full decode of every object costs many
// times what decompressing it does. A string from gjson keeps its whole
// document alive, so each one that is kept is cloned.
type loader struct {
	Options
	inv       *Inventory
	seed      maphash.Seed
	inspected map[uint64]pki.State // one CA is in dozens of Secrets

	// What has been charged to the limits, and the first that was passed.
	decoded map[string]int // by control-plane namespace
	extra   int
	refusal error
}

func (l *loader) visit(item archive.Item) {
	if l.refusal != nil {
		return
	}
	id := IDOf(item.Key)
	l.inv.Graph.Add(id)
	if facts := l.read(id, item.JSON); facts != nil {
		l.inv.facts[id] = facts
		l.chargeArchive(id, facts)
	} else {
		delete(l.inv.facts, id)
	}
	if l.refusal != nil {
		item.Refuse(l.refusal)
	}
}

// read returns nil for an object of which the name is enough.
func (l *loader) read(id ordering.ID, json []byte) *Facts {
	if json == nil {
		return &Facts{Unreadable: true}
	}
	if _, known := l.inv.versions[id.GroupResource]; !known {
		apiVersion := gjson.GetBytes(json, "apiVersion").Str
		version := apiVersion[strings.LastIndex(apiVersion, "/")+1:]
		l.inv.versions[id.GroupResource] = strings.Clone(version[:min(len(version), validation.DNS1035LabelMaxLength)])
	}
	parse := parserOf(id)
	switch {
	case parse == nil && id.GroupResource != hypershift.ConfigMaps:
		return nil
	case !l.within(id, len(json), maxObjectBytes, "its size, in bytes,"):
		return nil
	case id.GroupResource == hypershift.ConfigMaps: // its values are text, full of braces that nobody decodes
		return l.configMap(id, json)
	}
	if text := string(json); l.mayDecode(id, text) {
		return parse(l, id, text)
	}
	return nil
}

// parserOf returns nil for a ConfigMap, and for an object that is not parsed.
func parserOf(id ordering.ID) func(*loader, ordering.ID, string) *Facts {
	switch id.GroupResource {
	case hypershift.Secrets:
		return (*loader).secret
	case hypershift.HostedClusters, hypershift.NodePools, hypershift.HostedControlPlanes, hypershift.MachineDeployments,
		hypershift.MachineSets,
		hypershift.AgentMachines, hypershift.Agents, hypershift.InfraEnvs, hypershift.NMStateConfigs:
		return (*loader).whole
	case hypershift.VolumeSnapshots, hypershift.VolumeSnapshotContents:
		return (*loader).snapshot
	case hypershift.Machines:
		return (*loader).machine
	}
	switch {
	case isKeptWhole(id):
		return (*loader).whole
	case declaresEdges(id):
		return (*loader).edges
	}
	return nil
}

func (*loader) snapshot(_ ordering.ID, json string) *Facts {
	return &Facts{json: withoutManagedFields(json)}
}

func (*loader) machine(id ordering.ID, json string) *Facts {
	obj := outline(id, json)
	machine := hosted.MachineOf(obj)
	machine.Node = gjson.Get(json, "status.nodeRef.name").Str
	for _, field := range []*string{&machine.Pool, &machine.Set, &machine.ProviderID, &machine.Infrastructure, &machine.Node} {
		*field = strings.Clone(*field)
	}
	return &Facts{Machine: &machine, edges: edgesOf(id, obj)}
}

func (*loader) edges(id ordering.ID, json string) *Facts {
	return &Facts{edges: edgesOf(id, outline(id, json))}
}

// isKeptWhole knows by their names the few objects of common kinds that matter.
func isKeptWhole(id ordering.ID) bool {
	switch id.GroupResource {
	case hypershift.PersistentVolumeClaims:
		return hypershift.IsEtcdClaim(id.Name)
	case hypershift.Pods:
		return hypershift.IsEtcdPod(id.Name)
	case hypershift.StatefulSets:
		return id.Name == hypershift.EtcdName
	case hypershift.Services:
		return hypershift.MayBeDialled(id.Name)
	}
	return false
}

// declaresEdges lists the other resources for which ordering.Edges has rows or rules.
func declaresEdges(id ordering.ID) bool {
	switch id.GroupResource {
	case hypershift.PersistentVolumeClaims, hypershift.Clusters, hypershift.BareMetalHosts:
		return true
	}
	return id.Group == hypershift.InfrastructureGroup && strings.HasSuffix(id.Resource, "clusters")
}

func (l *loader) whole(id ordering.ID, json string) *Facts {
	facts := &Facts{json: withoutManagedFields(json)}
	obj := decode(id, facts.json)
	if obj == nil {
		return &Facts{Unreadable: true}
	}
	switch id.GroupResource {
	case hypershift.Agents, hypershift.NMStateConfigs: // a view reads these one at a time
	case hypershift.HostedClusters:
		l.chargeCluster(id, hypershift.Cluster{Unstructured: obj}.ControlPlane(), facts.json)
	case hypershift.NodePools:
		l.chargeCluster(id, hypershift.Pool{Unstructured: obj}.ControlPlane(), facts.json)
	default:
		l.chargeCluster(id, id.Namespace, facts.json)
	}
	facts.Held, facts.edges = hold.IsHeld(obj), ordering.Edges(id, hold.Before(obj))
	return facts
}

// outline decodes an object's spec, and the metadata that matters.
func outline(id ordering.ID, json string) *unstructured.Unstructured {
	metadata := map[string]any{"namespace": id.Namespace, "name": id.Name}
	obj := &unstructured.Unstructured{Object: map[string]any{"metadata": metadata}}
	sawMetadata, sawSpec := false, false
	gjson.Parse(json).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "spec":
			obj.Object["spec"], sawSpec = value.Value(), true
		case "metadata":
			sawMetadata = true
			value.ForEach(func(key, value gjson.Result) bool {
				if key.Str == "labels" || key.Str == "annotations" || key.Str == "deletionTimestamp" {
					metadata[key.Str] = value.Value()
				}
				return true
			})
		}
		return !sawMetadata || !sawSpec
	})
	return obj
}

// edgesOf returns edges that share no memory with obj.
func edgesOf(id ordering.ID, obj *unstructured.Unstructured) []ordering.Edge {
	edges := ordering.Edges(id, obj)
	detach := func(end *ordering.ID) {
		if *end != id {
			end.Group, end.Namespace, end.Name = strings.Clone(end.Group), strings.Clone(end.Namespace), strings.Clone(end.Name)
		}
	}
	for i := range edges {
		detach(&edges[i].From)
		detach(&edges[i].To)
	}
	return edges
}

func (l *loader) configMap(id ordering.ID, json []byte) *Facts {
	if l.Contents {
		facts := l.data(id, string(json))
		labels := gjson.GetBytes(json, "metadata.labels").Raw
		if facts != nil && strings.Contains(labels, hypershift.Group) && l.mayDecode(id, labels) {
			l.chargeCluster(id, id.Namespace, labels)
			facts.json = `{"metadata":{"labels":` + labels + `}}`
		}
		return facts
	}
	// Most ConfigMaps have no certificate, which shows without parsing them.
	if !bytes.Contains(json, []byte(`.crt"`)) && !bytes.Contains(json, []byte(`.pem"`)) {
		return nil
	}
	return l.data(id, string(json))
}

func (l *loader) secret(id ordering.ID, json string) *Facts {
	facts := l.data(id, json)
	if strings.HasPrefix(id.Name, "token") || strings.HasPrefix(id.Name, "user-data") {
		if facts == nil {
			facts = &Facts{}
		}
		facts.edges = edgesOf(id, outline(id, json))
	}
	return facts
}
