package verify

import (
	"context"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// state is one reading of a live hosted cluster, and the findings on it.
type state struct {
	id           ordering.ID
	controlPlane string
	now          time.Time
	// cluster wraps nil if the HostedCluster does not exist.
	cluster hypershift.Cluster
	pools   []hypershift.Pool
	held    hold.Held
	// running is the Restore that may yet release held, or nil.
	running *hold.Owner
	// plane holds the control-plane namespace's objects. Secrets have no data.
	plane  map[schema.GroupResource][]*unstructured.Unstructured
	result report.Cluster
}

func read(ctx context.Context, c *kube.Client, id ordering.ID, now time.Time) (*state, error) {
	s := &state{
		id: id, now: now, controlPlane: hypershift.ControlPlaneNamespace(id.Namespace, id.Name),
		plane:  map[schema.GroupResource][]*unstructured.Unstructured{},
		result: report.Cluster{Namespace: id.Namespace, Name: id.Name},
	}
	var err error
	if s.held, err = hold.Find(ctx, c, s.controlPlane); err != nil {
		return nil, err
	}
	if s.running, err = s.held.Running(ctx, c, hold.Owner{}); err != nil {
		return nil, err
	}
	if s.cluster.Unstructured, err = c.Find(ctx, id); err != nil {
		return nil, err
	}
	pools, err := c.All(ctx, hypershift.NodePools, id.Namespace)
	if err != nil {
		return nil, err
	}
	for _, obj := range pools {
		if pool := (hypershift.Pool{Unstructured: obj}); pool.ClusterName() == id.Name {
			s.pools = append(s.pools, pool)
		}
	}
	for _, resource := range []schema.GroupResource{
		hypershift.Secrets, hypershift.Pods, hypershift.HostedControlPlanes, hypershift.Clusters,
		hypershift.MachineDeployments, hypershift.MachineSets, hypershift.Machines, hypershift.MachineHealthChecks,
	} {
		list := c.All
		if resource == hypershift.Secrets {
			list = c.AllMetadata
		}
		if s.plane[resource], err = list(ctx, resource, s.controlPlane); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *state) exists() bool { return s.cluster.Unstructured != nil }

// absent reports whether nothing at all is there, as after a typing error.
func (s *state) absent() bool {
	return !s.exists() && len(s.pools)+len(s.held)+len(s.plane[hypershift.HostedControlPlanes]) == 0
}

// inPlane returns an object of the control-plane namespace, or nil.
func (s *state) inPlane(resource schema.GroupResource, name string) *unstructured.Unstructured {
	objects := s.plane[resource]
	if i := slices.IndexFunc(objects, func(obj *unstructured.Unstructured) bool { return obj.GetName() == name }); i >= 0 {
		return objects[i]
	}
	return nil
}

// scaler returns a pool's MachineDeployment or MachineSet, or nil.
func (s *state) scaler(pool hypershift.Pool) *unstructured.Unstructured {
	resource, _ := pool.Scaler()
	return s.inPlane(resource, pool.GetName())
}

func (s *state) add(code report.Code, id ordering.ID, message, remedy string) {
	s.result.Findings.On(code, id, message, remedy)
}

// command returns how to run verify on this cluster with other flags.
func (s *state) command(flags string) string {
	return "`verify " + s.id.Namespace + "/" + s.id.Name + " " + flags + "`"
}

func pausedUntil(obj *unstructured.Unstructured) string {
	return hypershift.String(obj, "spec", "pausedUntil")
}

// paused reads spec.pausedUntil as HyperShift does: a boolean, or a time.
func (s *state) paused(obj *unstructured.Unstructured) bool {
	forever, _ := strconv.ParseBool(pausedUntil(obj))
	until, _ := time.Parse(time.RFC3339, pausedUntil(obj))
	return forever || until.After(s.now)
}
