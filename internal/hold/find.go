package hold

import (
	"context"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Object is a live object and its hold. A Secret comes without its data.
type Object struct {
	*unstructured.Unstructured
	Hold Hold
}

// ID names the object.
func (o Object) ID() ordering.ID { return ordering.IDOf(o.Unstructured) }

// Held is all that is held of one hosted cluster, in the order of release.
type Held []Object

// Find returns what is held or shielded of the cluster with this control plane.
func Find(ctx context.Context, c *kube.Client, controlPlane string) (Held, error) {
	var held Held
	for _, p := range pauses {
		list, namespace := c.All, controlPlane
		if p.resource == hypershift.Secrets {
			list = c.AllMetadata
		}
		if p.resource.Group == hypershift.Group {
			namespace = ""
		}
		objects, err := list(ctx, p.resource, namespace, client.MatchingLabels{hypershift.HeldLabel: controlPlane})
		if err != nil {
			return nil, err
		}
		for _, obj := range objects {
			h, err := Of(obj)
			if err != nil {
				return nil, err
			}
			if h != nil {
				held = append(held, Object{obj, *h})
			}
		}
	}
	return held, nil
}

func (held Held) of(resource schema.GroupResource) Held {
	return slices.DeleteFunc(slices.Clone(held), func(o Object) bool { return o.ID().GroupResource != resource })
}

// Running returns a Restore, other than except, that holds part of the cluster
// and whose release Velero will still poll, or nil.
func (held Held) Running(ctx context.Context, c *kube.Client, except Owner) (*Owner, error) {
	return held.ownerIn(ctx, c, except, velerov1.RestorePhaseInProgress,
		velerov1.RestorePhaseWaitingForPluginOperations, velerov1.RestorePhaseWaitingForPluginOperationsPartiallyFailed)
}

// Creating is Running for a Restore that is still creating objects. One restore
// waits for another only that long, or two would wait for each other.
func (held Held) Creating(ctx context.Context, c *kube.Client, except Owner) (*Owner, error) {
	return held.ownerIn(ctx, c, except, velerov1.RestorePhaseInProgress)
}

func (held Held) ownerIn(ctx context.Context, c *kube.Client, except Owner, phases ...velerov1.RestorePhase) (*Owner, error) {
	asked := map[Owner]bool{except: true}
	for _, o := range held {
		owner := o.Hold.Restore
		if asked[owner] {
			continue
		}
		asked[owner] = true
		var restore velerov1.Restore
		err := c.Get(ctx, client.ObjectKey{Namespace: owner.Namespace, Name: owner.Name}, &restore)
		if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return nil, fmt.Errorf("reading Restore %s/%s, which holds %s: %w", owner.Namespace, owner.Name, o.ID(), err)
		}
		if err == nil && restore.UID == owner.UID && slices.Contains(phases, restore.Status.Phase) {
			return &owner, nil
		}
	}
	return nil, nil
}
