package rollback

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const findOldKey = "make the key that the backup has this cluster's backupKey, or use a newer backup"

// comparison judges whether a live cluster can take a backup's etcd. It is pure.
type comparison struct {
	id      ordering.ID
	was, is hypershift.Cluster
	// keys are the live cluster's AES-CBC keys.
	keys     [][]byte
	findings *report.Findings
}

func (c comparison) judgeReleases() {
	was, is := c.was.Minors(), c.is.Minors()
	if message := acrossMinors(was, is); message != "" {
		c.findings.On(report.RollbackRefused, c.id, message, "use a backup that was taken on the present release")
	} else if len(was) == 0 || len(is) == 0 {
		c.findings.On(report.EtcdNotChecked, c.id, "its release, now or in the backup, is not known",
			"see that it has had no minor upgrade since the backup")
	}
}

// acrossMinors tells of a step that the control plane and the nodes, which stay
// at their release, could not follow. It is "" if either side is unknown.
func acrossMinors(was, is []string) string {
	if len(was) == 0 || len(is) == 0 || slices.Equal(was, is) {
		return ""
	}
	return fmt.Sprintf("runs %s, and that data is of %s; etcd cannot go back across a minor upgrade",
		strings.Join(is, " and "), strings.Join(was, " and "))
}

// judgeVolumes asks for every member's: one that starts empty beside restored
// ones looks healthy. oldKeys are the archived cluster's AES-CBC keys, the active one last.
func (c comparison) judgeVolumes(volumes []catalog.Volume, oldKeys [][]byte) {
	for i := range c.is.EtcdMembers() {
		claim := ordering.NewID(hypershift.PersistentVolumeClaims, c.is.ControlPlane(), fill.ClaimName(i))
		at := slices.IndexFunc(volumes, func(v catalog.Volume) bool {
			return v.Namespace == claim.Namespace && v.Claim == claim.Name && v.Problem() == ""
		})
		switch {
		case at < 0:
			c.findings.On(report.EtcdDataMissing, claim,
				"has no data in the backup, and a rollback needs every member's", "use another backup")
		case volumes[at].Method == "PodVolumeBackup":
			c.findings.On(report.RollbackRefused, claim,
				"is in the backup as files that were copied from a running etcd, which Velero restores only into a new Pod",
				"use a backup with a snapshot of etcd or of its volumes")
		case volumes[at].Method == "NativeSnapshot":
			c.findings.On(report.RollbackRefused, claim,
				"is in the backup as a cloud provider's snapshot, which Velero restores only once the old PersistentVolume is gone",
				"use a backup with a snapshot of etcd, or with CSI snapshots of its volumes")
		}
	}
	// What is inside a volume is out of reach, so the keys are compared instead.
	if c.was.Encryption() == "kms" && c.is.Encryption() != "kms" {
		c.findings.On(report.EncryptionKeyWrong, c.id,
			"had a KMS at the time of the backup, and has none that decrypts that data", "use a newer backup")
	} else if c.was.Encryption() == "kms" {
		c.findings.On(report.EncryptionNotChecked, c.id, "encrypts with a KMS, which was not asked",
			"see that it still has the KMS key that it had at the time of the backup")
	}
	for i, old := range oldKeys {
		switch active := i == len(oldKeys)-1; {
		case len(old) == 0 && active:
			c.findings.On(report.EncryptionNotChecked, c.id, "its encryption key is not in the backup",
				"see that the key has not changed since")
		case len(old) == 0 || slices.ContainsFunc(c.keys, func(key []byte) bool { return bytes.Equal(key, old) }):
		case active:
			c.findings.On(report.EncryptionKeyWrong, c.id,
				"no longer has the key that decrypts the backup's Secrets", findOldKey)
		default:
			c.findings.On(report.EncryptionNotChecked, c.id,
				"no longer has the backup's backupKey, which some Secrets need if the backup was taken in mid-rotation", findOldKey)
		}
	}
}

// Bar tells of a HostedCluster that takes no backup, as it stands. It is "" for any other.
func Bar(cluster hypershift.Cluster) (message, remedy string) {
	switch mark, damaged := fence.Of(cluster); {
	case cluster.GetDeletionTimestamp() != nil:
		return "is being deleted", "restore it once it is gone"
	case !cluster.EtcdManaged():
		return "has an unmanaged etcd", "restore that etcd where it runs"
	case cluster.EtcdSharded():
		return "has etcd shards, " +
			"which would not go back with the main etcd", "restore the whole cluster from a backup of its volumes"
	case hold.IsHeld(cluster), cluster.GetAnnotations()[hypershift.FillAnnotation] != "":
		return "is held by a restore", fmt.Sprintf("finish that first; `%s verify %s` says how", report.Program(),
			cluster.Key())
	case damaged != nil:
		return "has a fence that cannot be read", damaged.Error()
	case mark != nil && mark.For != fence.Rollback:
		return "is fenced by `" + string(mark.For) + "`, so another copy of it may be running",
			"if none is, unfence it first"
	}
	return "", ""
}

// Takes reports whether a rollback of a live cluster would take a backup, as far as
// that shows without reading etcd's data or the cluster's keys.
func Takes(live hypershift.Cluster, point check.Point) bool {
	lacksEtcd := func(f report.Finding) bool {
		_, area := f.Code.Class()
		return area == report.AreaEtcd || area == report.AreaSnapshot
	}
	if bar, _ := Bar(live); bar != "" || point.Cluster == nil || point.Foreign ||
		slices.ContainsFunc(point.Errors, lacksEtcd) {
		return false
	}
	c := comparison{was: hypershift.Cluster{Unstructured: point.Cluster}, is: live, findings: &report.Findings{}}
	if c.judgeReleases(); !point.Method.TakesSnapshot() {
		c.judgeVolumes(point.Volumes, nil)
	}
	return !c.findings.HasErrors()
}
