package scope

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Restore judges hosted clusters for one Restore of one Backup. It is for the
// clusters that both are for.
type Restore struct {
	Own, Backup Selection
	backup      *velerov1.Backup
	// only lists the control planes of the Restore's annotation, if it has one.
	only []string
}

// NewRestore returns the scope of restore. For a preview, an empty Restore
// stands for one of the whole backup, and backup is nil for a bare tarball.
func NewRestore(restore *velerov1.Restore, backup *velerov1.Backup) Restore {
	r := Restore{Own: OfRestore(restore), backup: backup}
	if backup != nil {
		r.Backup = OfBackup(backup)
	}
	named, _ := NamedClusters(restore)
	for _, name := range named {
		r.only = append(r.only, hypershift.ControlPlaneNamespace(name.Namespace, name.Name))
	}
	return r
}

// NamedClusters returns those in a Restore's annotation.
func NamedClusters(restore *velerov1.Restore) ([]types.NamespacedName, error) {
	var names []types.NamespacedName
	separator := func(c rune) bool { return c == ',' || c == '"' || c == '\'' || unicode.IsSpace(c) }
	for entry := range strings.FieldsFuncSeq(restore.Annotations[hypershift.ClustersAnnotation], separator) {
		name, ok := hypershift.ParseName(entry)
		if !ok {
			return nil, fmt.Errorf("the Restore's annotation %s has %.100q; write NAMESPACE/NAME, with commas between clusters",
				hypershift.ClustersAnnotation, entry)
		}
		names = append(names, name)
	}
	return names, nil
}

// KnowsBackup reports whether the Backup's filters are known.
func (r Restore) KnowsBackup() bool { return r.backup != nil }

// MayHaveNeighbours reports whether the filters could leave out one hosted
// cluster of several.
func (r Restore) MayHaveNeighbours() bool {
	narrows := func(s Selection) bool {
		return s.ByLabel() || len(s.Exclude) > 0 ||
			slices.ContainsFunc(s.Include, func(entry string) bool { return len(s.ControlPlanesOf(entry)) > 0 })
	}
	return len(r.only) > 0 || narrows(r.Own) || narrows(r.Backup) ||
		len(r.Own.Include) > 0 && !slices.Equal(r.Own.Include, r.Backup.Include) && !slices.Contains(r.Own.Include, "*")
}

// Selects reports whether the Restore's filters take a HostedCluster, or name
// its control plane.
func (r Restore) Selects(shared, controlPlane string, labels map[string]string) bool {
	return (r.Own.Selects(shared) || r.Own.Names(controlPlane)) && r.Own.SelectsLabels(labels)
}

// IsNeighbour reports whether an archived cluster must be left alone. archived
// says that its control plane is known to be in the backup, whatever the
// Backup's filters suggest.
func (r Restore) IsNeighbour(shared, controlPlane string, archived bool) bool {
	if len(r.only) > 0 && !slices.Contains(r.only, controlPlane) || r.Own.LeavesOut(shared, controlPlane) {
		return true
	}
	return r.Backup.Excludes(controlPlane) || !archived && r.Backup.PassesOver(shared, controlPlane)
}

// IsNeighbourPlane is IsNeighbour where only the control plane is known.
func (r Restore) IsNeighbourPlane(controlPlane string, archived bool) bool {
	candidates := append(r.Own.SharedNamespacesOf(controlPlane), r.Backup.SharedNamespacesOf(controlPlane)...)
	return slices.ContainsFunc(candidates, func(shared string) bool {
		return r.IsNeighbour(shared, controlPlane, archived)
	})
}

// BackupIsFor reports whether the backup, as far as its filters show, was for
// a cluster that is live now.
func (r Restore) BackupIsFor(c hypershift.Cluster) bool {
	if c.GetLabels()[velerov1.BackupNameLabel] == label.GetValidName(r.backup.Name) {
		return true
	}
	if !r.Backup.SelectsLabels(c.GetLabels()) {
		return false
	}
	if r.Backup.Names(c.ControlPlane()) {
		return true
	}
	older := !r.backup.Status.StartTimestamp.Before(new(c.GetCreationTimestamp()))
	return older && r.Backup.Selects(c.GetNamespace()) && !r.Backup.LeavesOut(c.GetNamespace(), c.ControlPlane())
}
