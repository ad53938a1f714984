package check

import (
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// expiryMargin is the least life that a backup needs for a day's recovery.
const expiryMargin = 24 * time.Hour

// note adds a finding about the backup as a whole.
func (b *backup) note(code report.Code, message, remedy string) {
	b.findings.Add(code, b.source.String(), message, remedy)
}

// checkStatus reports whether Velero would start a restore from the backup.
func (b *backup) checkStatus() bool {
	object := b.source.Backup
	if object == nil {
		b.note(report.BackupNotChecked, "a tarball does not say whether its backup completed, or when it expires",
			"check the backup by name, or a copy of its whole folder in the bucket")
		return true
	}
	logs := "`velero backup describe " + object.Name + " -n " + object.Namespace + "`"
	switch is := object.Status.Phase; {
	case !phase.HasEnded(is):
		b.note(report.BackupUnusable, "has not finished: it is "+b.source.Describe(0).Phase,
			"wait for it, or use an earlier backup")
		return false
	case !phase.CanBeRestored(is):
		b.note(report.BackupUnusable, "is "+string(is)+", and Velero will not restore it",
			"use another backup; "+logs+" tells why")
		return false
	case is == velerov1.BackupPhasePartiallyFailed:
		b.note(report.BackupPartiallyFailed,
			"ended with "+report.Plural(object.Status.Errors, "error")+", so it may lack objects that nothing refers to",
			"read them with "+logs)
	}
	if expires := object.Status.Expiration; expires != nil && expires.Sub(b.Now) < expiryMargin {
		verb := "expires"
		if expires.Time.Before(b.Now) {
			verb = "expired"
		}
		b.note(report.BackupExpiring,
			verb+" at "+expires.UTC().Format(time.RFC3339)+", after which Velero deletes it with its snapshots",
			"give backups a longer ttl; to keep this one, set its storage location's accessMode to ReadOnly")
	}
	return true
}

// checkArchive reports what is wrong with files that may belong to no cluster.
func (b *backup) checkArchive() {
	for _, key := range b.inv.VersionedOnly {
		b.findings.On(report.VersionedOnly, archived.IDOf(key),
			"is only in a per-version folder, which Velero reads only with the feature EnableAPIGroupVersions",
			"restore from the archive as Velero wrote it, or turn that feature on")
	}
	for _, id := range b.inv.Unreadable {
		if !slices.ContainsFunc(b.members, func(m *member) bool { return m.controlPlane == id.Namespace || m.id == id }) {
			b.findings.On(report.OtherObjectUnreadable, id, unreadableMessage, unreadableRemedy)
		}
	}
}
