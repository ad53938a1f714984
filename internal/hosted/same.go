package hosted

import (
	"cmp"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Identity tells a cluster from another of the same name.
type Identity struct{ ClusterID, InfraID string }

// IdentityOf reads a HostedCluster or a HostedControlPlane.
func IdentityOf(obj *unstructured.Unstructured) Identity {
	return Identity{hypershift.String(obj, "spec", "clusterID"), hypershift.String(obj, "spec", "infraID")}
}

// Differs reports whether the two are known to be of different clusters.
func (i Identity) Differs(other Identity) bool {
	return differ(i.ClusterID, other.ClusterID) || differ(i.InfraID, other.InfraID)
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

func (v *View) identity() Identity {
	if obj := cmp.Or(v.Cluster.Unstructured, v.Object(v.InPlane(hypershift.HostedControlPlanes, v.ID.Name))); obj != nil {
		return IdentityOf(obj)
	}
	return Identity{}
}

// EncryptionKeys names the Secrets of the AES-CBC keys that the restored API
// server will have, the active one last.
func (v *View) EncryptionKeys() []ordering.ID {
	if !v.Exists() {
		return nil
	}
	cluster := v.Cluster.DeepCopy()
	hypershift.KeepOldKey(cluster, cluster)
	var keys []ordering.ID
	for _, role := range []string{"backupKey", "activeKey"} {
		if name := hypershift.String(cluster, "spec", "secretEncryption", "aescbc", role, "name"); name != "" {
			keys = append(keys, ordering.NewID(hypershift.Secrets, v.ID.Namespace, name))
		}
	}
	return keys
}

// AESKeys returns the EncryptionKeys' values, of an archived cluster. A missing one is empty.
func (v *View) AESKeys() (keys [][]byte) {
	for _, id := range v.EncryptionKeys() {
		keys = append(keys, hypershift.AESKeyIn(v.Object(id)))
	}
	return keys
}

// Keys names the Signers and the EncryptionKeys.
func (v *View) Keys() []ordering.ID {
	keys := v.EncryptionKeys()
	for _, signer := range Signers {
		keys = append(keys, v.InPlane(hypershift.Secrets, signer.Name))
	}
	return keys
}

// replaceIt is the remedy for a cluster that is in the way of a restore.
const replaceIt = "restore onto another management cluster; or delete the one that is here first, " +
	"which destroys its machines and its etcd data"

const stopIt = "stop what made it, such as GitOps; then " + replaceIt

// SameCluster compares a live cluster with the one in a backup.
func SameCluster(was, is *View) report.Findings {
	f := OtherCluster(was, is)
	if len(f) > 0 {
		return f
	}
	for _, id := range changed(was, is, was.Keys()) {
		f.On(report.KeyChanged, id, "is not the key that the backup has",
			"unless it was rotated on purpose, run "+is.RepairCommand("secret/"+id.Name))
	}
	return f
}

// OtherCluster is the part of SameCluster that no restore can put right. One
// changed identity signer is damage, which a restore may fix; several mean that the
// cluster was made again, unless it has its old UID. The other signers may be replaced in a cluster that lives on.
func OtherCluster(was, is *View) report.Findings {
	var f report.Findings
	var signers []ordering.ID
	for _, signer := range Signers {
		if signer.role == identity {
			signers = append(signers, was.InPlane(hypershift.Secrets, signer.Name))
		}
	}
	switch a, b, keys := was.identity(), is.identity(), changed(was, is, signers); {
	case was.ID != is.ID:
		f.On(report.OtherCluster, is.ID,
			fmt.Sprintf("has the control-plane namespace %s, which %s/%s had in the backup", is.ControlPlane,
				was.ID.Namespace, was.ID.Name), replaceIt)
	case differ(a.InfraID, b.InfraID):
		f.On(report.OtherCluster, is.ID,
			fmt.Sprintf("is another cluster than the backup's: its infraID is %q, not %q", b.InfraID, a.InfraID), replaceIt)
	case a.Differs(b):
		f.On(report.OtherCluster, is.ID,
			fmt.Sprintf("is another cluster than the backup's: its clusterID is %q, not %q", b.ClusterID,
				a.ClusterID), replaceIt)
	case len(keys) > 1 && !hasLivedOn(was, is):
		f.On(report.OtherCluster, is.ID,
			fmt.Sprintf("was made again, with new keys (%s and %s), so the backup's nodes do not trust it",
				keys[0].Name, keys[1].Name),
			stopIt)
	case awaitsKeys(was, is, signers):
		f.On(report.OtherCluster, is.ID,
			"was made again, and is not paused, so HyperShift would make new keys and machines while the backup's come in", stopIt)
	}
	return f
}

// hasLivedOn reports whether a cluster is the very one that was backed up, or was restored from that backup.
func hasLivedOn(was, is *View) bool {
	if !was.Exists() || !is.Exists() {
		return false
	}
	return was.Cluster.GetUID() != "" && was.Cluster.GetUID() == is.Cluster.GetUID() ||
		!is.Held && was.Record != nil &&
			is.Cluster.GetLabels()[velerov1.BackupNameLabel] == label.GetValidName(was.Record.Backup)
}

// awaitsKeys reports whether something other than a restore has made a cluster
// again, which has yet to start. One from Git waits so for its pull secret.
func awaitsKeys(was, is *View, signers []ordering.ID) bool {
	return was.Exists() && is.Exists() && differ(string(was.Cluster.GetUID()), string(is.Cluster.GetUID())) &&
		is.Cluster.GetLabels()[velerov1.RestoreNameLabel] == "" && !is.Paused &&
		slices.ContainsFunc(signers, was.Has) && !slices.ContainsFunc(signers, is.Has) && !is.Cluster.Started()
}

func changed(was, is *View, ids []ordering.ID) []ordering.ID {
	return slices.DeleteFunc(slices.Clone(ids), func(id ordering.ID) bool {
		return !differ(was.Content(id).Digest, is.Content(id).Digest)
	})
}

// Refusals returns why nothing at all of a backup's cluster may be written to a
// target, where is has its control-plane namespace. check --target prints them.
func Refusals(was, is *View) report.Findings {
	var f report.Findings
	for _, name := range []string{was.ID.Namespace, was.ControlPlane} {
		if namespace := is.Object(NamespaceID(name)); namespace != nil && namespace.GetDeletionTimestamp() != nil {
			f.On(report.NamespaceTerminating, NamespaceID(name), "is being deleted, and nothing can be created in it",
				"wait until it is gone, and restore again")
		}
	}
	switch {
	case !is.Exists() && !is.Has(is.InPlane(hypershift.HostedControlPlanes, is.ID.Name)):
	case is.Exists() && is.Cluster.GetDeletionTimestamp() != nil:
		f.On(report.ImmutableConflict, is.ID, "is still being deleted", "wait until it is gone, and restore again")
	case is.Fenced:
		f.On(report.TargetFenced, is.ID, "is fenced, and a restore would start it beside the copy that runs elsewhere",
			"run `unfence`, or remove this copy "+report.HowToRemove())
	default:
		f = append(f, OtherCluster(was, is)...)
	}
	return f
}
