package live

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Cluster is one reading of a live hosted cluster. Its View shows the objects as
// they are, but no Secret or ConfigMap has its data.
type Cluster struct {
	*hosted.View
	Set hosted.Set
	// Holds is all that a restore has held or shielded.
	Holds hold.Held
}

// Read reads the cluster of a HostedCluster, which need not exist.
func Read(ctx context.Context, c *kube.Client, id ordering.ID) (*Cluster, error) {
	return NewLive(c).read(ctx, id)
}

func (l *Live) read(ctx context.Context, id ordering.ID) (*Cluster, error) {
	r := l.newReader(id)
	r.find, r.pools = r.findWithContent, l.currentPools
	cluster, err := l.client.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := r.readOutside(ctx, cluster); err != nil {
		return nil, err
	}
	if err := r.readControlPlane(ctx); err != nil {
		return nil, err
	}
	if err := r.readContents(ctx); err != nil {
		return nil, err
	}
	read := &Cluster{View: r.set.View(id), Set: r.set}
	read.Held, read.Fenced = cluster != nil && hold.IsHeld(cluster), cluster != nil && fence.IsFenced(cluster)
	read.Paused = cluster != nil && hold.InEffect(cluster, time.Now())
	read.Holds, err = hold.Among(slices.Collect(maps.Values(r.set.Objects)))
	return read, err
}

// ReadPlane is Read for the cluster that has a control-plane namespace.
func ReadPlane(ctx context.Context, c *kube.Client, controlPlane string) (*Cluster, error) {
	return NewLive(c).ReadPlane(ctx, controlPlane)
}

// ReadPlane reads one of many clusters. Which HostedClusters and NodePools there
// are is listed for the first of them only, or a fleet's cost would grow with its
// square; every object of the cluster is read anew.
func (l *Live) ReadPlane(ctx context.Context, controlPlane string) (*Cluster, error) {
	id, err := l.clusterOf(ctx, controlPlane)
	if err != nil {
		return nil, err
	}
	return l.read(ctx, id)
}

// currentPools is Pools as they are now, in copies that may be changed.
func (l *Live) currentPools(ctx context.Context, cluster ordering.ID) ([]hypershift.Pool, error) {
	all, fresh, err := l.listOnce(ctx, hypershift.NodePools, cluster.Namespace)
	if err != nil {
		return nil, err
	}
	pools, err := kube.Each(poolsAmong(all, cluster), func(listed hypershift.Pool) (pool hypershift.Pool, err error) {
		if fresh {
			return hypershift.Pool{Unstructured: listed.DeepCopy()}, nil
		}
		pool.Unstructured, err = l.client.Find(ctx, ordering.IDOf(listed.Unstructured))
		return pool, err
	})
	return slices.DeleteFunc(pools, func(pool hypershift.Pool) bool { return pool.Unstructured == nil }), err
}

// clusterOf asks whatever is there: x/a-b and x-a/b have the same namespace.
func (l *Live) clusterOf(ctx context.Context, controlPlane string) (ordering.ID, error) {
	clusters, err := l.named.Get(func() ([]*unstructured.Unstructured, error) {
		return l.client.AllMetadata(ctx, hypershift.HostedClusters, "")
	})
	if err != nil {
		return ordering.ID{}, err
	}
	for _, cluster := range clusters {
		if (hypershift.Cluster{Unstructured: cluster}).ControlPlane() == controlPlane {
			return ordering.IDOf(cluster), nil
		}
	}
	for _, where := range []place{{hypershift.HostedControlPlanes, controlPlane}, {hypershift.NodePools, ""}} {
		objects, err := l.client.All(ctx, where.resource, where.namespace)
		if err != nil {
			return ordering.ID{}, err
		}
		for _, obj := range objects {
			for _, edge := range ordering.Edges(ordering.IDOf(obj), obj) {
				for _, id := range []ordering.ID{edge.From, edge.To} {
					if id.GroupResource == hypershift.HostedClusters &&
						hypershift.ControlPlaneNamespace(id.Namespace, id.Name) == controlPlane {
						return id, nil
					}
				}
			}
		}
	}
	namespace, name, _ := strings.Cut(controlPlane, "-")
	return ordering.NewID(hypershift.HostedClusters, namespace, cmp.Or(name, namespace)), nil
}

// findWithContent passes over what no question reads, or needs, and a user of
// verify may have no right to.
func (r *reader) findWithContent(ctx context.Context, id ordering.ID) (*unstructured.Unstructured, error) {
	if id.GroupResource == hypershift.PersistentVolumes {
		return nil, nil
	}
	obj, err := r.client.Find(ctx, id)
	optional := []schema.GroupResource{hypershift.Namespaces, hypershift.Roles, hypershift.NetworkAttachments}
	if apierrors.IsForbidden(err) && slices.Contains(optional, id.GroupResource) {
		return nil, nil
	}
	if obj != nil && (id.GroupResource == hypershift.Secrets || id.GroupResource == hypershift.ConfigMaps) {
		r.keepContent(id, obj)
	}
	return obj, err
}

func (r *reader) keepContent(id ordering.ID, obj *unstructured.Unstructured) {
	content := hosted.Content{Digest: hosted.DigestOf(obj)}.Dated(obj)
	if kubeconfig, _ := base64.StdEncoding.DecodeString(hypershift.String(obj, "data", "kubeconfig")); len(kubeconfig) > 0 {
		content.Server = pki.Inspect(pki.Kubeconfig, kubeconfig).Server
	}
	if signer, is := hosted.SignerNamed(id.Name); is && id.GroupResource == hypershift.Secrets {
		data, _, _ := unstructured.NestedStringMap(obj.Object, "data")
		content.Flaw = pki.SignerFlaw(signer, data)
	}
	delete(obj.Object, "data")
	r.contents.Lock()
	defer r.contents.Unlock()
	r.set.Contents[id] = content
}

// readContents fetches the few objects of the control plane whose data is compared.
func (r *reader) readContents(ctx context.Context) error {
	var reads []func() error
	for _, signer := range hosted.Signers {
		if id := ordering.NewID(hypershift.Secrets, r.controlPlane, signer.Name); r.set.Objects[id] != nil {
			reads = append(reads, func() error {
				_, err := r.findWithContent(ctx, id)
				return err
			})
		}
	}
	for _, key := range []string{hypershift.CoreIgnitionLabel, hypershift.TunedConfigLabel} {
		reads = append(reads, func() error {
			configMaps, err := r.client.All(ctx, hypershift.ConfigMaps, r.controlPlane, client.MatchingLabels{key: "true"})
			for _, obj := range configMaps {
				r.keepContent(ordering.IDOf(obj), obj)
			}
			return err
		})
	}
	return kube.Do(reads, func(read func() error) error { return read() })
}

// Restored returns the cluster as far as it has come back: each held object as
// the backup had it, and what the backup recorded.
func (c *Cluster) Restored() *hosted.View {
	v := c.Set.Map(func(_ ordering.ID, obj *unstructured.Unstructured) *unstructured.Unstructured {
		return hold.Before(obj)
	}).View(c.ID)
	v.Held, v.Fenced, v.Paused, v.NewHosts = c.Held, c.Fenced, c.Paused, c.NewHosts
	for _, o := range c.Holds {
		if o.ID() == c.ID {
			v.Record, v.Expected, v.Empty = o.Hold.Backup(), o.Hold.Digests.ByID(), o.Hold.Empty
		}
	}
	return v
}

// WithFresh returns the view with some resources of the control plane read again.
func (c *Cluster) WithFresh(
	ctx context.Context, client *kube.Client, resources ...schema.GroupResource,
) (*hosted.View, error) {
	set := c.Set.Map(func(id ordering.ID, obj *unstructured.Unstructured) *unstructured.Unstructured {
		if slices.Contains(resources, id.GroupResource) {
			return nil
		}
		return obj
	})
	lists, err := kube.Each(resources, func(resource schema.GroupResource) ([]*unstructured.Unstructured, error) {
		return client.All(ctx, resource, c.ControlPlane)
	})
	if err != nil {
		return nil, err
	}
	for _, obj := range slices.Concat(lists...) {
		set.Objects[ordering.IDOf(obj)] = obj
	}
	v := set.View(c.ID)
	v.Fenced = c.Fenced
	return v, nil
}

// AESKeys returns the values of a live cluster's EncryptionKeys, the active one last. A missing one is empty.
func AESKeys(ctx context.Context, c *kube.Client, cluster hypershift.Cluster) (keys [][]byte, err error) {
	set, id := hosted.NewSet(), ordering.IDOf(cluster.Unstructured)
	set.Objects[id] = cluster.Unstructured
	for _, key := range set.View(id).EncryptionKeys() {
		secret, err := c.Find(ctx, key)
		if err != nil {
			return nil, err
		}
		keys = append(keys, hypershift.AESKeyIn(secret))
	}
	return keys, nil
}
