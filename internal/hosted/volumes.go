package hosted

import (
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// ClaimOf returns the PersistentVolumeClaim that a PersistentVolume is bound to.
func ClaimOf(volume *unstructured.Unstructured) ordering.ID {
	return ordering.NewID(hypershift.PersistentVolumeClaims,
		hypershift.String(volume, "spec", "claimRef", "namespace"), hypershift.String(volume, "spec", "claimRef", "name"))
}

// CaptureVolumes is the remedy for a backup that lacks etcd's data.
const CaptureVolumes = "take a backup with volume snapshots or file-system backup of etcd's volumes, " +
	"or with the directSnapshot method"

// Method returns how the backup holds etcd.
func (v *View) Method() hypershift.Method {
	switch {
	case v.Exists() && !v.Cluster.EtcdManaged():
		return hypershift.NoEtcd
	case v.Record != nil && v.Record.Method != "":
		return v.Record.Method
	case v.Held && v.Cluster.SnapshotURL() != "":
		return hypershift.EtcdSnapshot
	}
	return hypershift.VolumeSnapshot
}

// EtcdClaims returns the PVCs of the main etcd.
func (v *View) EtcdClaims() []ordering.ID {
	return slices.DeleteFunc(slices.Clone(v.List(hypershift.PersistentVolumeClaims)), func(id ordering.ID) bool {
		return id.Namespace != v.ControlPlane || !hypershift.IsEtcdClaim(id.Name)
	})
}

// StartsFromVolumes reports whether etcd's data is to come from its volumes.
// Whoever chose the method none has said that a restore brings back no data.
func (v *View) StartsFromVolumes() bool {
	return v.Exists() && v.Started() && v.Method() == hypershift.VolumeSnapshot
}

// MissingVolumes is Whole for etcd's claims. Whether their data arrives is asked
// of the volumes themselves.
func (v *View) MissingVolumes() report.Findings {
	if !v.StartsFromVolumes() {
		return nil
	}
	var problems []string
	for member := range v.Cluster.EtcdMembers() {
		id := v.InPlane(hypershift.PersistentVolumeClaims,
			hypershift.EtcdClaimOf(fmt.Sprintf("%s-%d", hypershift.EtcdName, member)))
		switch {
		case !v.Has(id):
			problems = append(problems, id.String()+" is missing")
		case slices.Contains(v.Empty, id.Name):
			problems = append(problems, id.String()+" is empty, as Velero restores its files only with its Pod")
		case v.madeEmpty(v.Object(id)):
			problems = append(problems, id.String()+" was made empty by its StatefulSet")
		}
	}
	return JudgeVolumes(v.Cluster, v.Cluster.EtcdMembers()-len(problems), problems)
}

// madeEmpty reports whether a PVC appeared under a held cluster with no restore
// behind it.
func (v *View) madeEmpty(claim *unstructured.Unstructured) bool {
	return v.Held && claim != nil && metadata(claim, "labels", velerov1.RestoreNameLabel) == "" &&
		claim.GetCreationTimestamp().After(v.Cluster.GetCreationTimestamp().Time)
}

// JudgeVolumes says what follows when only some of etcd's members have their
// data. problems say why the others have not.
func JudgeVolumes(cluster hypershift.Cluster, withData int, problems []string) report.Findings {
	var f report.Findings
	id := Key(cluster.GetNamespace(), cluster.GetName())
	switch why := " (" + report.Some(problems) + ")"; {
	case withData == 0:
		f.On(report.EtcdDataMissing, id, "has no etcd data"+why, CaptureVolumes)
	case withData < cluster.EtcdQuorum():
		f.On(report.EtcdDataMissing, id, "has the data of too few etcd members for a quorum"+why, CaptureVolumes)
	case withData < cluster.EtcdMembers():
		f.On(report.EtcdDataPartial, id, "has the data of a quorum of etcd's members, but not of all"+why,
			"a restore gives that member a copy of the others' data; find out why its volume was left out")
	}
	return f
}

// VolumesInTheWay returns the etcd PVCs on a target that would stand in for the
// backup's data.
func VolumesInTheWay(was, is *View, backup string) report.Findings {
	var f report.Findings
	// Under a running cluster, only a restore of the volumes themselves claims to change etcd.
	running := is.Exists() && !is.Held
	for _, id := range is.EtcdClaims() {
		if !running || was.Has(id) && was.Method() == hypershift.VolumeSnapshot {
			f = append(f, VolumeInTheWay(is.Object(id), was.Object(id), backup, was.Method())...)
		}
	}
	return f
}

// VolumeInTheWay is VolumesInTheWay for one PVC. archived is nil if the backup
// lacks it. The backup's own volume does no harm, except to a snapshot, which is
// put only on a volume without data.
func VolumeInTheWay(live, archived *unstructured.Unstructured, backup string, method hypershift.Method) report.Findings {
	labels := live.GetLabels()
	_, filled := labels[hypershift.FillLabel]
	volume := hypershift.String(live, "spec", "volumeName")
	own := archived != nil && (live.GetUID() != "" && live.GetUID() == archived.GetUID() ||
		volume != "" && volume == hypershift.String(archived, "spec", "volumeName"))
	if backup != "" && labels[velerov1.BackupNameLabel] == label.GetValidName(backup) ||
		filled && (method.TakesSnapshot() || archived == nil) || own && !method.TakesSnapshot() {
		return nil
	}
	var f report.Findings
	f.On(report.EtcdVolumeLeftover, ordering.NewID(hypershift.PersistentVolumeClaims, live.GetNamespace(), live.GetName()),
		"is in the way: etcd would keep what is on it, and ignore the backup's data",
		"to take a live cluster back, use `rollback`; else delete this PVC, which destroys the etcd data on it, and restore again")
	return f
}
