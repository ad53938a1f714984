package verify

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// state is one reading of a live hosted cluster, and the findings on it.
type state struct {
	live         *live.Cluster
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
	cluster, err := live.Read(ctx, c, id)
	if err != nil {
		return nil, err
	}
	s := &state{
		live: cluster, id: id, now: now, controlPlane: cluster.ControlPlane, cluster: cluster.Cluster, pools: cluster.Pools, held: cluster.Holds,
		plane:  map[schema.GroupResource][]*unstructured.Unstructured{},
		result: report.Cluster{Namespace: id.Namespace, Name: id.Name},
	}
	if s.running, err = s.held.Running(ctx, c, hold.Owner{}); err != nil {
		return nil, err
	}
	for _, member := range cluster.Members {
		if member.Namespace == s.controlPlane {
			s.plane[member.GroupResource] = append(s.plane[member.GroupResource], cluster.Object(member))
		}
	}
	for _, resource := range []schema.GroupResource{hypershift.Pods, hypershift.MachineHealthChecks} {
		if s.plane[resource], err = c.All(ctx, resource, s.controlPlane); err != nil {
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

func (s *state) add(code report.Code, id ordering.ID, message, remedy string) {
	s.result.Findings.On(code, id, message, remedy)
}

// command returns how to run verify on this cluster with other flags.
func (s *state) command(flags string) string {
	return "`verify " + s.id.Namespace + "/" + s.id.Name + " " + flags + "`"
}
