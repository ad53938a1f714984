package model

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// watched lists the kinds in the cache, by API group.
var watched = map[string][]string{
	"":                        {"Secret", "ConfigMap"},
	"hypershift.openshift.io": {"HostedCluster", "NodePool", "HostedControlPlane"},
	"cluster.x-k8s.io":        {"Cluster", "MachineDeployment", "MachineSet"},
}

// served returns the resources of those watched kinds that the API server has.
func served(mapper meta.RESTMapper) (map[string]schema.GroupVersionResource, error) {
	resources := map[string]schema.GroupVersionResource{}
	for group, kinds := range watched {
		for _, kind := range kinds {
			mapping, err := mapper.RESTMapping(schema.GroupKind{Group: group, Kind: kind})
			if err == nil {
				resources[kind] = mapping.Resource
			} else if !meta.IsNoMatchError(err) {
				return nil, err
			}
		}
	}
	return resources, nil
}

// shelf is one kind in one namespace.
type shelf struct{ kind, namespace string }

type key struct {
	shelf
	name string
}

// event is a change on its way to the cache. A deletion has no object.
type event struct {
	key
	object *unstructured.Unstructured
	due    time.Time
}

// cache is an informer cache that learns of changes late.
type cache struct {
	client    dynamic.Interface
	resources map[string]schema.GroupVersionResource
	objects   map[shelf]map[string]*unstructured.Unstructured

	mu      sync.Mutex
	pending []event
}

// newCache returns a cache that already holds what exists, as a controller
// waits for its own to fill before it starts.
func newCache(ctx context.Context, api *cluster.APIServer, namespaces []string, lag time.Duration) (*cache, error) {
	client, err := dynamic.NewForConfig(api.Config)
	if err != nil {
		return nil, err
	}
	resources, err := served(api.Client.RESTMapper())
	if err != nil {
		return nil, err
	}
	c := &cache{client: client, resources: resources, objects: map[shelf]map[string]*unstructured.Unstructured{}}
	var synced []toolscache.InformerSynced
	for _, namespace := range namespaces {
		for kind, resource := range resources {
			s := shelf{kind, namespace}
			if c.objects[s] != nil {
				continue
			}
			c.objects[s] = map[string]*unstructured.Unstructured{}
			informer := dynamicinformer.NewFilteredDynamicInformer(client, resource, namespace, 0, nil, nil).Informer()
			registration, err := informer.AddEventHandler(c.handler(s, lag))
			if err != nil {
				return nil, err
			}
			synced = append(synced, registration.HasSynced)
			go informer.RunWithContext(ctx)
		}
	}
	if !toolscache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, ctx.Err()
	}
	return c, nil
}

func (c *cache) handler(s shelf, lag time.Duration) toolscache.ResourceEventHandler {
	if s.kind == "Secret" {
		lag = 0
	}
	push := func(name string, object *unstructured.Unstructured, lag time.Duration) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pending = append(c.pending, event{key{s, name}, object, time.Now().Add(lag)})
	}
	put := func(item any, initial bool) {
		object := item.(*unstructured.Unstructured)
		if initial {
			push(object.GetName(), object, 0)
		} else {
			push(object.GetName(), object, lag)
		}
	}
	return toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, item any) { put(item, false) },
		DeleteFunc: func(item any) {
			if name, err := toolscache.DeletionHandlingObjectToName(item); err == nil {
				push(name.Name, nil, lag)
			}
		},
	}
}

// advance takes in the events that are due, and returns what they changed.
func (c *cache) advance() (changed []key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.pending = slices.DeleteFunc(c.pending, func(e event) bool {
		if e.due.After(now) {
			return false
		}
		if e.object == nil {
			delete(c.objects[e.shelf], e.name)
		} else {
			c.objects[e.shelf][e.name] = e.object
		}
		changed = append(changed, e.key)
		return true
	})
	return changed
}

// get returns a copy of the object, or nil.
func (c *cache) get(k key) *unstructured.Unstructured {
	return c.objects[k.shelf][k.name].DeepCopy()
}

// list returns the cache's own objects, which must not be changed.
func (c *cache) list(kind string, namespaces ...string) (objects []*unstructured.Unstructured) {
	for s, byName := range c.objects {
		if s.kind == kind && slices.Contains(namespaces, s.namespace) {
			for _, object := range byName {
				objects = append(objects, object)
			}
		}
	}
	return objects
}

// current returns an error unless the cache agrees with the API server.
func (c *cache) current(ctx context.Context) error {
	for s, byName := range c.objects {
		live, err := c.client.Resource(c.resources[s.kind]).Namespace(s.namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		if len(live.Items) != len(byName) || slices.ContainsFunc(live.Items, func(object unstructured.Unstructured) bool {
			cached := byName[object.GetName()]
			return cached == nil || cached.GetResourceVersion() != object.GetResourceVersion()
		}) {
			return fmt.Errorf("the modelled operator's cache lags on %ss in %s", strings.ToLower(s.kind), s.namespace)
		}
	}
	return nil
}
