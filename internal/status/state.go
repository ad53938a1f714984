// Package status says how each hosted cluster stands: its backups, its Schedules, and
// any hold or fence. It only reads. The command status prints that, and monitor serves it.
package status

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
	// Schedules are the active ones whose filters take it. SchedulesRead is false if they may not be listed.
	Schedules                    []Schedule
	SchedulesRead                bool
	Held, Fenced, AutoRepairHeld time.Time
}

// Look runs a survey, and returns its report with each live hosted cluster, by NAMESPACE/NAME.
// A resource that may not be listed gets a finding. It never reads a cluster's Secret.
func Look(ctx context.Context, survey *check.Survey) (*report.Report, map[string]*State, error) {
	var states map[string]*State
	var unchecked report.Findings
	var reading errgroup.Group
	reading.Go(func() (err error) {
		states, unchecked, err = readStates(ctx, survey.Client, survey.Velero.Namespace, survey.Now)
		return err
	})
	survey.Reach = max(survey.Reach, check.EachSchedule)
	result, err := survey.Run(ctx)
	if err = cmp.Or(err, reading.Wait()); err != nil {
		return nil, nil, err
	}
	result.Findings = append(result.Findings, unchecked...)
	for _, s := range states {
		for i, one := range s.Schedules {
			s.Schedules[i].Result = Judge(survey, one.Active, s.Cluster)
		}
	}
	return result, states, nil
}

func readStates(
	ctx context.Context, c *kube.Client, velero string, now time.Time,
) (map[string]*State, report.Findings, error) {
	clusters, err := c.AllMetadata(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, nil, err
	}
	errs := map[string]error{}
	schedules, err := schedule.Read(ctx, c, velero, clusters, now)
	if errs["schedules.velero.io"] = err; err == nil {
		errs[hypershift.Namespaces.String()] = schedules.NamespacesErr
		errs["backupstoragelocations.velero.io"] = schedules.LocationsErr
	}
	states := map[string]*State{}
	for _, obj := range clusters {
		s := &State{Cluster: hypershift.Cluster{Unstructured: obj}, Held: heldSince(obj), Fenced: fencedSince(obj)}
		if s.SchedulesRead = schedules != nil; s.SchedulesRead {
			for _, active := range schedules.For(s.Cluster) {
				s.Schedules = append(s.Schedules, Schedule{Active: active})
			}
		}
		states[s.Key()] = s
	}
	errs[hypershift.NodePools.String()] = notePools(ctx, c, states)
	errs[hypershift.MachineHealthChecks.String()] = noteAutoRepair(ctx, c, states)
	findings, err := forbiddenAmong(errs)
	return states, findings, err
}

// forbiddenAmong takes the error of listing each resource. It returns a finding for each
// that may not be listed, or else any other error.
func forbiddenAmong(errs map[string]error) (findings report.Findings, _ error) {
	for resource, err := range errs {
		if apierrors.IsForbidden(err) {
			findings.Add(report.MetricNotChecked, resource, "may not be listed", "run this as someone who may list them")
		} else if err != nil {
			return nil, err
		}
	}
	return findings, nil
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
