// Package status says how each hosted cluster stands: its backups, its Schedules, and
// any hold or fence. It only reads. The command status prints that, and monitor serves it.
package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
)

// State is what the API server says of a live hosted cluster. A time is zero
// for what is not so.
type State struct {
	hypershift.Cluster
	// Schedules are the active ones that are for it. Covered says that one of them really
	// yields restorable backups of it, and is nil if Schedules may not be read.
	Schedules                    []schedule.Active
	Covered                      *bool
	Held, Fenced, AutoRepairHeld time.Time
}

// Interval is the longest time between two backups, or 0 if no Schedule is for the cluster.
func (s *State) Interval() (shortest time.Duration) {
	for _, one := range s.Schedules {
		shortest = min(cmp.Or(shortest, one.Interval), one.Interval)
	}
	return shortest
}

// Look runs a survey, and returns its report with each live hosted cluster, by NAMESPACE/NAME.
// A resource that may not be listed gets a finding. It never reads a cluster's Secret.
func Look(ctx context.Context, survey *check.Survey) (*report.Report, map[string]*State, error) {
	var states map[string]*State
	var unchecked report.Findings
	reading := make(chan error, 1)
	go func() {
		var err error
		states, unchecked, err = readStates(ctx, survey.Client, survey.Velero.Namespace, survey.Now)
		reading <- err
	}()
	survey.Reach = max(survey.Reach, check.EachSchedule)
	result, err := survey.Run(ctx)
	if err = cmp.Or(err, <-reading); err != nil {
		return nil, nil, err
	}
	result.Findings = append(result.Findings, unchecked...)
	for _, s := range states {
		if s.Covered != nil {
			*s.Covered = slices.ContainsFunc(s.Schedules, func(one schedule.Active) bool { return survey.Works(one.Schedule, client.ObjectKeyFromObject(s)) })
		}
	}
	return result, states, nil
}

func readStates(ctx context.Context, c *kube.Client, veleroNamespace string, now time.Time) (map[string]*State, report.Findings, error) {
	clusters, err := c.AllMetadata(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, nil, err
	}
	errs := map[string]error{}
	schedules, err := schedule.Read(ctx, c, veleroNamespace, clusters, now)
	if errs["schedules.velero.io"] = err; err == nil {
		errs[hypershift.Namespaces.String()] = schedules.NamespacesErr
	}
	states := map[string]*State{}
	for _, obj := range clusters {
		s := &State{Cluster: hypershift.Cluster{Unstructured: obj}, Held: heldSince(obj), Fenced: fencedSince(obj)}
		if states[s.Key()] = s; schedules != nil {
			s.Schedules, s.Covered = schedules.For(s.Cluster), new(false)
		}
	}
	errs[hypershift.NodePools.String()], errs[hypershift.MachineHealthChecks.String()] = notePools(ctx, c, states), noteAutoRepair(ctx, c, states)
	var findings report.Findings
	for resource, err := range errs {
		if apierrors.IsForbidden(err) {
			findings.Add(report.MetricNotChecked, resource, "may not be listed", "run this as someone who may list them")
		} else if err != nil {
			return nil, nil, err
		}
	}
	return states, findings, nil
}

func notePools(ctx context.Context, c *kube.Client, states map[string]*State) error {
	pools, err := c.All(ctx, hypershift.NodePools, "")
	for _, pool := range pools {
		if s := states[pool.GetNamespace()+"/"+hypershift.Pool{Unstructured: pool}.ClusterName()]; s != nil {
			s.Held = earlier(s.Held, heldSince(pool))
		}
	}
	return err
}

func noteAutoRepair(ctx context.Context, c *kube.Client, states map[string]*State) error {
	checks, err := autorepair.Find(ctx, c, "")
	for _, check := range checks {
		for _, s := range states {
			if check.Off() && s.ControlPlane() == check.GetNamespace() {
				s.AutoRepairHeld = earlier(s.AutoRepairHeld, orCreation(check.Since, check.Unstructured))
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
