// Package schedule reads Velero's Schedules: when they fall due, and which clusters they are for.
package schedule

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	cron "github.com/netresearch/go-cron"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
)

// Cron returns an expression that falls due at this interval. The name chooses the
// minute, so that a fleet's Schedules do not all fall due at once.
func Cron(every time.Duration, name string) (string, error) {
	hash := fnv.New32a()
	hash.Write([]byte(name))
	n := int64(hash.Sum32())
	minute, hour, weekday := n%60, n/60%24, n/60/24%7
	switch minutes, hours := int64(every/time.Minute), int64(every/time.Hour); {
	case every == week:
		return fmt.Sprintf("%d %d * * %d", minute, hour, weekday), nil
	case every == day:
		return fmt.Sprintf("%d %d * * *", minute, hour), nil
	case every == time.Hour:
		return fmt.Sprintf("%d * * * *", minute), nil
	case hours > 0 && every%time.Hour == 0 && day%every == 0:
		return fmt.Sprintf("%d %d-23/%d * * *", minute, hour%hours, hours), nil
	case minutes > 0 && every%time.Minute == 0 && time.Hour%every == 0:
		return fmt.Sprintf("%d-59/%d * * * *", minute%minutes, minutes), nil
	}
	return "", errors.New("it must go evenly into an hour or a day, such as 15m or 6h, or be 1d or 7d")
}

// Active is a Schedule that Velero acts on.
type Active struct {
	*velerov1.Schedule
	// Next is when it falls due, which may have passed, and Interval its longest pause.
	Next     time.Time
	Interval time.Duration
	// Useless, unless empty, says why its next backup cannot be restorable.
	Useless string
}

// activeOf returns false for a Schedule that is paused or invalid. Velero's Pod keeps UTC.
func activeOf(s *velerov1.Schedule, now time.Time) (Active, bool) {
	due, err := cron.ParseStandard(s.Spec.Schedule)
	invalid := err != nil || s.Status.Phase == velerov1.SchedulePhaseFailedValidation
	if invalid || s.Spec.Paused || s.DeletionTimestamp != nil {
		return Active{}, false
	}
	last := s.CreationTimestamp.Time
	for _, t := range []*metav1.Time{s.Status.LastBackup, s.Status.LastSkipped} {
		if t != nil && t.After(last) {
			last = t.Time
		}
	}
	a := Active{Schedule: s, Next: due.Next(last.UTC())}
	first := due.Next(now.UTC())
	for at := first; !at.IsZero() && at.Sub(first) <= week; {
		next := due.Next(at)
		a.Interval, at = max(a.Interval, next.Sub(at)), next
	}
	return a, a.Interval > 0
}

// All is a management cluster's Schedules.
type All struct {
	// Listed has every one, active or not.
	Listed []velerov1.Schedule
	// NamespacesErr says why the namespaces are not known. Entries then count as they are spelled.
	NamespacesErr error
	// LocationsErr says why the storage locations are not known. No Schedule is then called Useless.
	LocationsErr error

	active   []Active
	existing scope.Existing
}

// Read lists the Schedules in Velero's namespace, or in every one. clusters are the live HostedClusters.
func Read(
	ctx context.Context, c *kube.Client, namespace string, clusters []*unstructured.Unstructured, now time.Time,
) (*All, error) {
	var list velerov1.ScheduleList
	if err := c.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("listing Schedules: %w", err)
	}
	all := &All{Listed: list.Items}
	var locations velerov1.BackupStorageLocationList
	if err := c.List(ctx, &locations, client.InNamespace(namespace)); err != nil {
		if all.LocationsErr = fmt.Errorf("listing Velero's storage locations: %w", err); !apierrors.IsForbidden(err) {
			return nil, all.LocationsErr
		}
	}
	for i := range list.Items {
		if active, ok := activeOf(&list.Items[i], now); ok {
			if all.LocationsErr == nil {
				active.Useless = whyUseless(active.Schedule, locations.Items)
			}
			all.active = append(all.active, active)
		}
	}
	namespaces, err := c.AllMetadata(ctx, hypershift.Namespaces, "")
	if all.NamespacesErr = err; err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	for _, namespace := range namespaces {
		all.existing.Namespaces = append(all.existing.Namespaces, namespace.GetName())
	}
	for _, obj := range clusters {
		cluster := hypershift.Cluster{Unstructured: obj}
		all.existing.ControlPlanes = append(all.existing.ControlPlanes, cluster.ControlPlane())
	}
	return all, nil
}

// For returns the active Schedules whose filters take a cluster. Whether their backups restore is check's to say.
func (a *All) For(cluster hypershift.Cluster) []Active {
	return slices.DeleteFunc(slices.Clone(a.active), func(s Active) bool {
		return !scope.Covers(s.Spec.Template, cluster, a.existing)
	})
}

// Made reports whether a backup is one of a Schedule's.
func Made(s *velerov1.Schedule, backup *velerov1.Backup) bool {
	return backup.Namespace == s.Namespace && backup.Labels[velerov1.ScheduleNameLabel] == s.Name
}
