package schedule

import (
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// DescribeLocation names a storage location in a message.
func DescribeLocation(location *velerov1.BackupStorageLocation) string {
	return "storage location " + location.Namespace + "/" + location.Name
}

// CheckLocation returns why Velero would store no backup in a location.
func CheckLocation(location *velerov1.BackupStorageLocation) (findings report.Findings) {
	if location.Status.Phase != velerov1.BackupStorageLocationPhaseAvailable {
		findings.Add(report.LocationUnusable, DescribeLocation(location),
			strings.TrimSuffix("is not Available: "+location.Status.Message, ": "),
			"mend its bucket or its credential, until `velero backup-location get` shows it as Available")
	}
	if location.Spec.AccessMode == velerov1.BackupStorageLocationAccessModeReadOnly {
		findings.Add(report.LocationUnusable, DescribeLocation(location), "is read-only",
			"set its accessMode to ReadWrite, or choose another with --storage-location")
	}
	return findings
}

// whyUseless says why the next backup of a Schedule cannot be restorable, or returns "". After a
// disaster, the location that was restored from is often read-only.
func whyUseless(s *velerov1.Schedule, locations []velerov1.BackupStorageLocation) string {
	if config.Tidy(s.Annotations[hypershift.MethodAnnotation]) == string(hypershift.NoEtcd) {
		return "takes no etcd data"
	}
	name := s.Spec.Template.StorageLocation
	i := slices.IndexFunc(locations, func(l velerov1.BackupStorageLocation) bool {
		return l.Namespace == s.Namespace && (l.Name == name || name == "" && l.Spec.Default)
	})
	if i < 0 && name == "" {
		i = slices.IndexFunc(locations, func(l velerov1.BackupStorageLocation) bool {
			return l.Namespace == s.Namespace && l.Name == "default"
		})
	}
	if i < 0 {
		return "has no storage location"
	}
	if findings := CheckLocation(&locations[i]); len(findings) > 0 {
		return "stores nothing, as " + findings[0].Object + " " + findings[0].Message
	}
	return ""
}
