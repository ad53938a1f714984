package monitor

import (
	"context"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// state is what the API server says of a live hosted cluster. A time is zero
// for what is not so.
type state struct {
	hypershift.Cluster
	// scheduled is nil if Schedules may not be read.
	scheduled                    *bool
	held, fenced, autoRepairHeld time.Time
}

// readStates returns each live hosted cluster, by NAMESPACE/NAME, and a finding
// for each resource that it may not list. It never reads a Secret.
func readStates(ctx context.Context, c *kube.Client, veleroNamespace string) (map[string]*state, report.Findings, error) {
	clusters, err := c.AllMetadata(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, nil, err
	}
	states := map[string]*state{}
	for _, obj := range clusters {
		s := &state{Cluster: hypershift.Cluster{Unstructured: obj}, held: heldSince(obj), fenced: fencedSince(obj)}
		states[s.Key()] = s
	}
	// Without the namespaces, a Schedule's entries count as they are spelled.
	namespaces, unlisted := c.AllMetadata(ctx, hypershift.Namespaces, "")
	var existing scope.Existing
	for _, namespace := range namespaces {
		existing.Namespaces = append(existing.Namespaces, namespace.GetName())
	}
	for _, s := range states {
		existing.ControlPlanes = append(existing.ControlPlanes, s.ControlPlane())
	}
	var findings report.Findings
	for resource, err := range map[string]error{
		"schedules.velero.io":                   noteSchedules(ctx, c, veleroNamespace, existing, states),
		hypershift.Namespaces.String():          unlisted,
		hypershift.NodePools.String():           notePools(ctx, c, states),
		hypershift.MachineHealthChecks.String(): noteAutoRepair(ctx, c, states),
	} {
		if apierrors.IsForbidden(err) {
			findings.Add(report.MetricNotChecked, resource, "may not be listed", "let the monitor's service account list them")
		} else if err != nil {
			return nil, nil, err
		}
	}
	return states, findings, nil
}

func noteSchedules(ctx context.Context, c *kube.Client, namespace string, existing scope.Existing, states map[string]*state) error {
	var schedules velerov1.ScheduleList
	if err := c.List(ctx, &schedules, client.InNamespace(namespace)); err != nil {
		return err
	}
	for _, s := range states {
		s.scheduled = new(slices.ContainsFunc(schedules.Items, func(schedule velerov1.Schedule) bool {
			return !schedule.Spec.Paused && schedule.Status.Phase != velerov1.SchedulePhaseFailedValidation && scope.Covers(schedule.Spec.Template, s.Cluster, existing)
		}))
	}
	return nil
}

func notePools(ctx context.Context, c *kube.Client, states map[string]*state) error {
	pools, err := c.All(ctx, hypershift.NodePools, "")
	for _, pool := range pools {
		if s := states[pool.GetNamespace()+"/"+hypershift.Pool{Unstructured: pool}.ClusterName()]; s != nil {
			s.held = earlier(s.held, heldSince(pool))
		}
	}
	return err
}

func noteAutoRepair(ctx context.Context, c *kube.Client, states map[string]*state) error {
	checks, err := autorepair.Find(ctx, c, "")
	for _, check := range checks {
		for _, s := range states {
			if check.Off() && s.ControlPlane() == check.GetNamespace() {
				s.autoRepairHeld = earlier(s.autoRepairHeld, orCreation(check.Since, check.Unstructured))
			}
		}
	}
	return err
}

func heldSince(obj *unstructured.Unstructured) time.Time {
	if !hold.IsHeld(obj) {
		return time.Time{}
	}
	var since time.Time
	if h, _ := hold.Of(obj); h != nil {
		since = h.Since
	}
	return orCreation(since, obj)
}

func fencedSince(obj *unstructured.Unstructured) time.Time {
	if !fence.IsFenced(obj) {
		return time.Time{}
	}
	var since time.Time
	if mark, _ := fence.Of(obj); mark != nil {
		since = mark.Since
	}
	return orCreation(since, obj)
}

// orCreation dates a damaged annotation by its object, so that it still alerts.
func orCreation(since time.Time, obj *unstructured.Unstructured) time.Time {
	if since.IsZero() {
		return obj.GetCreationTimestamp().Time
	}
	return since
}

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
