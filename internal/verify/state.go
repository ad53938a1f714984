package verify

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// state is one reading of a live hosted cluster, and the findings on it.
type state struct {
	*hosted.View
	live *live.Cluster
	now  time.Time
	// running is the Restore that may yet release the cluster, or nil.
	running *hold.Owner

	// The rest is what tells of health, which the view has no need of.
	pods, healthChecks []*unstructured.Unstructured
	machines           []autorepair.Machine
	infra              map[ordering.ID]*unstructured.Unstructured
	// waiting says of each holder of auto-repair whether it will lift its hold.
	waiting map[autorepair.Owner]bool

	result report.Cluster
}

func read(ctx context.Context, c *kube.Client, id ordering.ID) (*state, error) {
	cluster, err := live.Read(ctx, c, id)
	if err != nil {
		return nil, err
	}
	s := &state{View: cluster.View, live: cluster, now: time.Now(),
		result: report.Cluster{Namespace: id.Namespace, Name: id.Name}}
	if s.running, err = cluster.Holds.Running(ctx, c, hold.Owner{}); err != nil {
		return nil, err
	}
	if s.pods, err = c.All(ctx, hypershift.Pods, s.ControlPlane); err != nil {
		return nil, err
	}
	if err := s.readMachines(ctx, c); err != nil {
		return nil, err
	}
	return s, s.readHealthChecks(ctx, c)
}

// absent reports whether nothing at all is there, as after a typing error.
func (s *state) absent() bool {
	return !s.Exists() && len(s.Pools)+len(s.live.Holds)+len(s.List(hypershift.HostedControlPlanes)) == 0
}

// clusterAndPools returns the HostedCluster, if it exists, and its NodePools.
func (s *state) clusterAndPools() []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	if s.Exists() {
		objects = append(objects, s.Cluster.Unstructured)
	}
	for _, pool := range s.Pools {
		objects = append(objects, pool.Unstructured)
	}
	return objects
}

func (s *state) add(code report.Code, id ordering.ID, message, remedy string) {
	s.result.Findings.On(code, id, message, remedy)
}

func (s *state) addAll(findings report.Findings) {
	s.result.Findings = append(s.result.Findings, findings...)
}

func (s *state) hasErrors() bool { return s.result.Findings.HasErrors() }

// command returns how to run verify on this cluster with other flags.
func (s *state) command(flags string) string {
	return "`" + report.Program() + " verify " + s.ID.Namespace + "/" + s.ID.Name + " " + flags + "`"
}

// ratio gives "1 of 2 pools".
func ratio(part, all int, noun string) string {
	return fmt.Sprintf("%d of %s", part, report.Plural(all, noun))
}
