package check

import (
	"maps"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// A finished backup does not change, but a verdict can: a certificate expires,
// or a store that was out of reach answers.
const (
	trustVerdictFor = 24 * time.Hour
	trustFailureFor = time.Hour
)

// Cache holds what surveys have learnt of each backup. The zero Cache is ready.
// It is not safe for concurrent use.
type Cache struct{ backups map[backupKey]*contents }

type backupKey struct {
	namespace, name string
	uid             types.UID
}

func keyOf(b *velerov1.Backup) backupKey { return backupKey{b.Namespace, b.Name, b.UID} }

func (c *Cache) of(b *velerov1.Backup, now time.Time) *contents {
	if c == nil {
		return &contents{}
	}
	if c.backups == nil {
		c.backups = map[backupKey]*contents{}
	}
	if c.backups[keyOf(b)] == nil {
		c.backups[keyOf(b)] = &contents{since: now}
	}
	return c.backups[keyOf(b)]
}

// keepOnly forgets backups that are gone, and verdicts that have grown old.
func (c *Cache) keepOnly(backups []velerov1.Backup, now time.Time) {
	if c == nil {
		return
	}
	present := map[backupKey]bool{}
	for i := range backups {
		present[keyOf(&backups[i])] = true
	}
	maps.DeleteFunc(c.backups, func(key backupKey, known *contents) bool {
		age := now.Sub(known.since)
		return !present[key] || known.loaded && age > trustVerdictFor || known.mayRecover() && age > trustFailureFor
	})
}

// mayRecover reports whether something was wrong that mending the bucket would put right.
func (c *contents) mayRecover() bool {
	lost := func(f report.Finding) bool {
		return f.Code == report.BackupNotInBucket || f.Code == report.EtcdSnapshotDeleted ||
			f.Code == report.VolumeDataMissing
	}
	for _, v := range c.verdicts {
		if slices.ContainsFunc(v.errors, lost) {
			return true
		}
	}
	return c.err != nil
}
