package archived

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
}

func (l *loader) visit(item archive.Item) {
	if l.Only != nil && !slices.Contains(l.Only, item.Namespace) {
		return
	}
	id := IDOf(item.Key)
	l.inv.Graph.Add(id)
	if facts := l.read(id, item.JSON); facts != nil {
		l.inv.facts[id] = facts
	} else {
		delete(l.inv.facts, id)
	}
}

// read returns nil for an object of which the name is enough.
func (l *loader) read(id ordering.ID, json []byte) *Facts {
	if json == nil {
		return &Facts{Unreadable: true}
	}
	if _, known := l.inv.versions[id.GroupResource]; !known {
		apiVersion := gjson.GetBytes(json, "apiVersion").Str
		l.inv.versions[id.GroupResource] = apiVersion[strings.LastIndex(apiVersion, "/")+1:]
	}
	switch id.GroupResource {
	case hypershift.Secrets:
		return l.secret(id, string(json))
	case hypershift.ConfigMaps:
		return l.configMap(id, json)
	case hypershift.HostedClusters, hypershift.NodePools, hypershift.HostedControlPlanes, hypershift.MachineDeployments, hypershift.MachineSets,
		hypershift.AgentMachines, hypershift.Agents, hypershift.InfraEnvs, hypershift.NMStateConfigs:
		return whole(id, string(json))
	case hypershift.VolumeSnapshots, hypershift.VolumeSnapshotContents:
		return &Facts{json: withoutManagedFields(string(json))}
	case hypershift.Machines:
		obj := outline(id, string(json))
		machine := hosted.MachineOf(obj)
		machine.Node = gjson.GetBytes(json, "status.nodeRef.name").Str
		for _, field := range []*string{&machine.Pool, &machine.Set, &machine.ProviderID, &machine.Infrastructure} {
			*field = strings.Clone(*field)
		}
		return &Facts{Machine: &machine, edges: edgesOf(id, obj)}
	}
	if isKeptWhole(id) {
		return whole(id, string(json))
	}
	if !declaresEdges(id) {
		return nil
	}
	return &Facts{edges: edgesOf(id, outline(id, string(json)))}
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

func whole(id ordering.ID, json string) *Facts {
	facts := &Facts{json: withoutManagedFields(json)}
	obj := decode(id, facts.json)
	if obj == nil {
		return &Facts{Unreadable: true}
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
		if labels := gjson.GetBytes(json, "metadata.labels").Raw; strings.Contains(labels, hypershift.Group) {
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
