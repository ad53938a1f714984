package hypershift

import (
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Method is how a backup captures etcd.
type Method string

// The etcd methods.
const (
	VolumeSnapshot Method = "volumeSnapshot"
	EtcdSnapshot   Method = "etcdSnapshot"
	DirectSnapshot Method = "directSnapshot"
	NoEtcd         Method = "none"
)

// TakesSnapshot reports whether etcd comes back from one file, not from its volumes.
func (m Method) TakesSnapshot() bool { return m == EtcdSnapshot || m == DirectSnapshot }

// RecordVersion is the newest format of Record that this build knows.
const RecordVersion = 2

// SnapshotFolder is the folder, inside a backup's, that holds etcd snapshots:
// ours in a folder for each control-plane namespace, upstream's directly.
const SnapshotFolder = "etcd-backup"

// Record is what a backup notes on the archived copy of each HostedCluster
// that it is for. The HostedControlPlane gets one with the method alone.
type Record struct {
	Version int    `json:"v"`
	Backup  string `json:"backup"`
	Method  Method `json:"etcdMethod"`
	// SnapshotURL is unsigned. If the Method takes one, none means that it failed.
	SnapshotURL string `json:"snapshotURL,omitempty"`
	// Snapshot describes that file, with DirectSnapshot alone.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
	// HashInputs are the objects that fed the pools' config hashes.
	HashInputs []Input `json:"hashInputs,omitempty"`
	// Had is nil in a backup by an earlier release.
	Had *Had `json:"had,omitempty"`
	// Source is the UID of the management cluster's kube-system namespace.
	Source string `json:"source,omitempty"`
	// KeptKubeVirtNodes says that the nodes' VMs and disks are in the backup.
	KeptKubeVirtNodes bool `json:"keptKubeVirtNodes,omitempty"`
	// Upstream marks a Record made from upstream's annotation.
	Upstream bool `json:"-"`
}

// Had is what a cluster's own objects do not tell. It counts only what was
// there from the start of the backup and was not being deleted, as only that
// is sure to be in the archive.
type Had struct {
	Pools []string `json:"pools,omitempty"`
	// Machines names each MachineSet's.
	Machines map[string][]string `json:"machines,omitempty"`
	// Services are those that nodes dial.
	Services []string `json:"services,omitempty"`
}

// Input is a Secret or ConfigMap.
type Input struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Encode returns the value of RecordAnnotation.
func (r Record) Encode() string {
	// A reader of format 1 takes a method that it does not know for volumes, and
	// would start an empty etcd. Every other record it may go on reading.
	r.Version = 1
	if r.Method == DirectSnapshot {
		r.Version = 2
	}
	data, _ := json.Marshal(r) // strings and integers always marshal
	return string(data)
}

// RecordOf returns what the named backup recorded on an archived HostedCluster
// or HostedControlPlane, or nil if it was taken without a plugin or was for
// other clusters. What an earlier backup wrote, and a restore then left on the
// live object, does not count; with backup "" that cannot be told, and it does.
func RecordOf(obj metav1.Object, backup string) (*Record, error) {
	annotations := obj.GetAnnotations()
	if text, ok := annotations[RecordAnnotation]; ok {
		var r Record
		record, err := Decode(text, &r, &r.Version, RecordVersion, "its annotation "+RecordAnnotation, "use another backup")
		if err != nil || backup == "" || record.Backup == backup {
			return record, err
		}
	}
	url := annotations[UpstreamSnapshotAnnotation]
	if url == "" {
		return nil, nil
	}
	taker := upstreamBackupOf(url)
	if backup != "" && taker != "" && taker != backup {
		return nil, nil
	}
	return &Record{Backup: taker, Method: EtcdSnapshot, SnapshotURL: url, Upstream: true}, nil
}

// SnapshotPath returns what a snapshot's URL has after the folder of a backup. It is unchecked.
func SnapshotPath(url, backup string) (path string, inFolder bool) {
	_, name, inFolder := strings.Cut(url, "/backups/"+backup+"/"+SnapshotFolder+"/")
	return SnapshotFolder + "/" + name, inFolder && len(validation.IsDNS1123Subdomain(backup)) == 0
}

// upstreamBackupOf returns <backup> from ".../backups/<backup>/etcd-backup/<file>".
func upstreamBackupOf(url string) string {
	parts := strings.Split(url, "/")
	if n := len(parts); n >= 4 && parts[n-4] == "backups" && parts[n-2] == SnapshotFolder {
		return parts[n-3]
	}
	return ""
}

// Snapshot describes a file that the plugin took from etcd itself: the
// database, followed by the database's SHA-256.
type Snapshot struct {
	Size int64 `json:"size"`
	// SHA256 is of the whole file, in hex, as sha256sum prints it.
	SHA256      string `json:"sha256"`
	Revision    int64  `json:"revision"`
	EtcdVersion string `json:"etcdVersion"`
	// Members is how many the sender counted in its cluster. It is not recorded.
	Members int `json:"-"`
}
