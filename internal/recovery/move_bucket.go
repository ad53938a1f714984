package recovery

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
)

// storage is what one side's Velero has.
type storage struct {
	locations []velerov1.BackupStorageLocation
	backups   []velerov1.Backup
}

func (s Site) readStorage(ctx context.Context) (storage, error) {
	backups, err := s.Velero.List(ctx)
	if err != nil {
		return storage{}, err
	}
	var list velerov1.BackupStorageLocationList
	if err := s.Client.List(ctx, &list, client.InNamespace(s.Velero.Namespace)); err != nil {
		return storage{}, fmt.Errorf("listing storage locations: %w", err)
	}
	return storage{list.Items, backups}, nil
}

// backupsIn identifies the backups of a location by their
// names and start times, which survive a sync.
func (s storage) backupsIn(location *velerov1.BackupStorageLocation) []string {
	var all []string
	for _, b := range s.backups {
		if b.Namespace == location.Namespace && b.Spec.StorageLocation == location.Name && b.Status.StartTimestamp != nil {
			all = append(all, fmt.Sprint(b.Name, " ", b.Status.StartTimestamp.Unix()))
		}
	}
	return all
}

// folderOf names a location's place within its store.
func folderOf(location *velerov1.BackupStorageLocation) string {
	if stored := location.Spec.ObjectStorage; stored != nil {
		return providerOf(location) + "://" + path.Join(stored.Bucket, stored.Prefix)
	}
	return ""
}

func providerOf(location *velerov1.BackupStorageLocation) string {
	return strings.TrimPrefix(location.Spec.Provider, "velero.io/")
}

func storeOf(location *velerov1.BackupStorageLocation) string {
	return strings.TrimRight(location.Spec.Config["s3Url"], "/") + location.Spec.Config["storageAccount"]
}

func isAvailable(location *velerov1.BackupStorageLocation) bool {
	return location.Status.Phase == velerov1.BackupStorageLocationPhaseAvailable
}

// sharedLocation returns a location of the source's, the default one by
// preference, whose backups the target sees. name, if set, is the only candidate.
func sharedLocation(source, target storage, name string) (*velerov1.BackupStorageLocation, report.Findings) {
	var chosen *velerov1.BackupStorageLocation
	var findings report.Findings
	for i := range source.locations {
		location := &source.locations[i]
		if name != "" && location.Name != name {
			continue
		}
		if problem, remedy := whyNotShared(location, source, target); problem != "" {
			findings.Add(report.BucketNotShared, schedule.DescribeLocation(location), problem, remedy)
		} else if chosen == nil || location.Spec.Default {
			chosen = location
		}
	}
	if chosen != nil {
		return chosen, nil
	}
	if len(findings) == 0 {
		findings.Add(report.BucketNotShared, "the source", strings.TrimSpace("has no storage location "+name),
			"check --storage-location and --velero-namespace")
	}
	return nil, findings
}

func whyNotShared(location *velerov1.BackupStorageLocation, source, target storage) (problem, remedy string) {
	if !isAvailable(location) || location.Spec.AccessMode == velerov1.BackupStorageLocationAccessModeReadOnly {
		return "cannot take the final backup: it is not Available, or is read-only",
			"see `velero backup-location get` on the source"
	}
	problem = "is " + folderOf(location) + ", which no storage location of the target is"
	remedy = "add it there with `velero backup-location create`"
	for i := range target.locations {
		other := &target.locations[i]
		if folderOf(other) != folderOf(location) {
			continue
		}
		theirs := "the target's location " + other.Name
		// One store can have two addresses, and two stores one bucket name.
		common := slices.ContainsFunc(target.backupsIn(other), func(b string) bool {
			return slices.Contains(source.backupsIn(location), b)
		})
		switch {
		case !isAvailable(other):
			problem, remedy = "is shared, but "+theirs+" is not Available", "see `velero backup-location get` on the target"
		case other.Spec.BackupSyncPeriod != nil && other.Spec.BackupSyncPeriod.Duration == 0:
			problem, remedy = "is shared, but "+theirs+" never looks for new backups", "remove its backupSyncPeriod"
		case storeOf(other) != storeOf(location) && !common:
			problem = "has another address than " + theirs + ", and no backup in common with it"
			remedy = "if they are one store, take any backup and wait until the target lists it"
		default:
			return "", ""
		}
	}
	return problem, remedy
}
