package fill

import (
	"fmt"
	"path"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// maxURLLength is the limit that HyperShift's CRDs put on restoreSnapshotURL.
const maxURLLength = 1024

const anotherBackup = "use another backup"

// Facts are all that decides whether a backup's snapshot can be used, and how.
type Facts struct {
	// Cluster is the archived HostedCluster, with its status.
	Cluster hypershift.Cluster
	Record  *hypershift.Record
	// Owner is the control plane that upstream's plugin took its one snapshot of,
	// if that is known, and Sharers are the other clusters that have its URL.
	Owner   string
	Sharers []string
	// HasTemplate says that there is a StatefulSet or Pod of etcd to fill by.
	HasTemplate bool
	// Stored is nil if the store could not be asked.
	Stored *Stored
}

// Problem is what stands against a snapshot, in the words of a finding about
// its HostedCluster.
type Problem struct {
	Code            report.Code
	Message, Remedy string
}

func (p *Problem) Error() string { return p.Message + "; " + p.Remedy }

// Decision says how a snapshot gets into etcd.
type Decision struct {
	// Refusal, if set, says why it cannot.
	Refusal *Problem
	// Fills says that the members are filled. HyperShift's restoreSnapshotURL is the
	// last resort: it keeps etcd's alarms, and most releases bump no revision.
	Fills bool
	// Repair, if set, says that the URL gives no sound etcd, and what must be done
	// once HyperShift has made etcd's StatefulSet.
	Repair *Problem
}

// Decide is the one rule for a restore, a rollback and check. It is pure.
func Decide(f Facts) Decision {
	if refusal := f.refusal(); refusal != nil {
		return Decision{Refusal: refusal}
	}
	if f.HasTemplate {
		return Decision{Fills: true}
	}
	const lacking = ", and the backup has neither etcd's StatefulSet nor its Pods, " +
		"which are needed to fill the members' volumes instead"
	if why := f.Stored.whyURLIsRefused(); why != "" {
		return Decision{Refusal: &Problem{report.EtcdSnapshotUnusable, why + lacking,
			"give the storage location an https publicUrl and a long-lived key, as a session token is part of the URL; or " +
				anotherBackup}}
	}
	why := f.whyURLFails()
	if why == "" {
		return Decision{}
	}
	return Decision{Repair: &Problem{report.EtcdSplitBrainRisk, why + lacking,
		fmt.Sprintf("as soon as HyperShift has made StatefulSet etcd, and before anyone uses the cluster, "+
			"run `%s rollback %s` with this backup; it discards what was written until then",
			report.Program(), f.Cluster.Key())}}
}

func (f Facts) refusal() *Problem {
	url, controlPlane := f.Record.SnapshotURL, f.Cluster.ControlPlane()
	ifOwn := fmt.Sprintf("use a backup of this cluster alone, or if the snapshot is this cluster's, annotate the Restore %s=%s",
		hypershift.SnapshotOwnerAnnotation, f.Cluster.Key())
	folder := path.Join("/backups", f.Record.Backup, hypershift.SnapshotFolder, controlPlane)
	switch {
	case url == "":
		return &Problem{report.EtcdDataMissing, "the backup was to take an etcd snapshot, and that failed", anotherBackup}
	case f.Record.Upstream && f.Owner != "" && f.Owner != controlPlane:
		return &Problem{report.EtcdSnapshotShared, "upstream's plugin took one etcd snapshot for this whole backup, " +
			"of the first control plane that it names, " + f.Owner, ifOwn}
	case f.Record.Upstream && f.Owner == "" && len(f.Sharers) > 0:
		return &Problem{report.EtcdSnapshotShared, "it has the same etcd snapshot as " + report.Some(f.Sharers) +
			", and a snapshot can belong to only one cluster", ifOwn}
	case f.Stored != nil && f.Stored.Outside != nil:
		return &Problem{report.EtcdSnapshotUnusable, "its etcd snapshot cannot be used: " + f.Stored.Outside.Error(),
			"restore from the storage location that the backup was written to"}
	// Whoever may edit a HostedCluster can forge a record.
	case !f.Record.Upstream && !f.inOwnFolder(folder):
		return &Problem{report.EtcdSnapshotUnusable, "its etcd snapshot " + report.Clean(url) +
			" is not in this cluster's folder " + folder, anotherBackup}
	case f.Stored == nil:
		return nil
	case f.Stored.Missing:
		return &Problem{report.EtcdSnapshotDeleted, "its etcd snapshot " + url + " is no longer in the store (" +
			objectstore.ErrNotFound.Error() + ")", anotherBackup}
	case f.Stored.Size == 0:
		return &Problem{report.EtcdSnapshotUnusable, "its etcd snapshot " + url + " is empty", anotherBackup}
	case f.Record.Snapshot != nil && f.Record.Snapshot.Size != f.Stored.Size:
		return &Problem{report.EtcdSnapshotUnusable,
			fmt.Sprintf("its etcd snapshot %s has %d bytes, and had %d when it was taken",
				url, f.Stored.Size, f.Record.Snapshot.Size), anotherBackup}
	case f.Stored.Unsignable != nil:
		return &Problem{report.EtcdSnapshotUnusable,
			"etcd cannot be given a URL for its snapshot: " + f.Stored.Unsignable.Error(),
			"fix the storage location's credential"}
	}
	return nil
}

func (f Facts) inOwnFolder(folder string) bool {
	if f.Stored == nil {
		return strings.HasSuffix(path.Dir(f.Record.SnapshotURL), folder)
	}
	return path.Join("/", path.Dir(f.Stored.Key)) == path.Join("/", f.Stored.Prefix, folder)
}

// whyURLIsRefused tells of a URL with which no HostedCluster can be created.
func (s *Stored) whyURLIsRefused() string {
	switch {
	case s == nil:
	case !strings.HasPrefix(s.Access.URL, "https://"):
		return "HyperShift fetches a snapshot over https only, and the store is not served that way"
	case len(s.Access.URL) > maxURLLength:
		return fmt.Sprintf("the signed URL has %d characters, and HyperShift allows %d", len(s.Access.URL), maxURLLength)
	}
	return ""
}

// whyURLFails tells of a URL that HyperShift accepts, and then makes no sound etcd of.
func (f Facts) whyURLFails() string {
	switch {
	case f.Cluster.EtcdMembers() > 1:
		return "HyperShift without the fix for OCPBUGS-99534 restores a snapshot into three separate one-member clusters"
	case f.Cluster.ReleaseBefore(4, 22) && !f.Cluster.ReleaseBefore(4, 21):
		return "HyperShift 4.21 restores a snapshot with a command that its etcd no longer has"
	case f.Stored == nil:
	case len(f.Stored.Access.CA) > 0 || f.Stored.Access.Insecure:
		return "HyperShift fetches a snapshot without the storage location's CA"
	case len(f.Stored.Access.Header) > 0:
		return "HyperShift fetches a snapshot without the storage location's encryption key"
	}
	return ""
}
