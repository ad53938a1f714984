package protect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// nodeAgent is Velero's DaemonSet that moves volumes' data to the bucket.
var nodeAgent = ordering.ID{GroupResource: schema.GroupResource{Group: "apps", Resource: "daemonsets"}, Name: "node-agent"}

// TakesSnapshots reports whether a cluster's etcd can go to a location as one snapshot.
func TakesSnapshots(cluster hypershift.Cluster, location *velerov1.BackupStorageLocation) bool {
	return !cluster.EtcdSharded() && objectstore.ProviderOf(location) != ""
}

// location returns the storage location to use.
func (r *Request) location(ctx context.Context) (*velerov1.BackupStorageLocation, error) {
	var list velerov1.BackupStorageLocationList
	if err := r.Client.List(ctx, &list, client.InNamespace(r.Velero.Namespace)); err != nil {
		return nil, fmt.Errorf("listing Velero's storage locations: %w", err)
	}
	var all []string
	for _, location := range list.Items {
		all = append(all, location.Namespace+"/"+location.Name)
	}
	fitting := slices.DeleteFunc(list.Items, func(l velerov1.BackupStorageLocation) bool {
		return l.Name != r.Location && (r.Location != "" || !l.Spec.Default && len(all) > 1)
	})
	switch {
	case len(all) == 0:
		return nil, errors.New("Velero has no storage location here; check --context and --velero-namespace")
	case len(fitting) != 1:
		return nil, fmt.Errorf("choose a storage location with --storage-location and --velero-namespace; there are %s", report.Some(all))
	}
	return &fitting[0], nil
}

// preflight finds what would make the clusters' backups useless. method is "" for Velero's setting.
func (r *Request) preflight(ctx context.Context, location *velerov1.BackupStorageLocation, clusters []hypershift.Cluster,
	method hypershift.Method) (report.Findings, error) {
	findings := check.Plugins(ctx, r.Velero, location.Namespace, "")
	where := "storage location " + location.Namespace + "/" + location.Name
	if location.Status.Phase != velerov1.BackupStorageLocationPhaseAvailable {
		findings.Add(report.LocationUnusable, where, strings.TrimSuffix("is not Available: "+location.Status.Message, ": "),
			"mend its bucket or its credential, until `velero backup-location get` shows it as Available")
	}
	if location.Spec.AccessMode == velerov1.BackupStorageLocationAccessModeReadOnly {
		findings.Add(report.LocationUnusable, where, "is read-only", "set its accessMode to ReadWrite, or choose another with --storage-location")
	}
	settings, err := config.Load(ctx, r.Client, location.Namespace)
	if err != nil {
		return nil, err
	}
	id := nodeAgent
	id.Namespace = location.Namespace
	mover, err := r.Client.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	method = cmp.Or(method, settings.Method)
	// A selector's later clusters are likely to be plain ones.
	if len(clusters) == 0 {
		if why, remedy := whyNoEtcd(objectstore.ProviderOf(location) != "", method, mover != nil); why != "" {
			findings.Add(report.EtcdCannotReachBucket, where, why, remedy)
		}
	}
	for _, cluster := range clusters {
		if why, remedy := whyNoEtcd(TakesSnapshots(cluster, location), method, mover != nil); why != "" && cluster.EtcdManaged() {
			findings.On(report.EtcdCannotReachBucket, ordering.IDOf(cluster.Unstructured), why, remedy)
		}
	}
	return findings, nil
}

func whyNoEtcd(takesSnapshots bool, method hypershift.Method, hasMover bool) (why, remedy string) {
	const none = "would get no etcd data into the bucket: "
	switch {
	case method == hypershift.NoEtcd:
		return none + "the etcd method is none", "remove etcdBackupMethod from the plugin's settings"
	case method.TakesSnapshot() && !takesSnapshots:
		return none + string(method) + " needs S3 or Azure Blob, and an etcd without shards", "use the etcd method volumeSnapshot, or another storage location"
	case (method == hypershift.VolumeSnapshot || !takesSnapshots) && !hasMover:
		return none + "that is to come from its volumes, and Velero has no node agent to move them",
			"turn the node agent on (`velero install --use-node-agent`, or nodeAgent in OADP's DataProtectionApplication), or use directSnapshot with S3 or Azure Blob"
	}
	return "", ""
}

// notes are what someone who begins to protect clusters should know.
func notes(location *velerov1.BackupStorageLocation, clusters []hypershift.Cluster) (findings report.Findings) {
	settings := location.Spec.Config
	if settings["kmsKeyId"]+settings["customerKeyEncryptionFile"]+settings["customerKeyEncryptionSecret"] == "" {
		findings.Add(report.BucketHoldsKeys, "storage location "+location.Namespace+"/"+location.Name,
			"will hold each cluster's CA keys and admin kubeconfig, so whoever can read its bucket is admin on every guest",
			"limit who may read the bucket, or give the location a key of its own, such as kmsKeyId")
	}
	for _, cluster := range clusters {
		findings = append(findings, (&hosted.View{ID: ordering.IDOf(cluster.Unstructured), Cluster: cluster}).Addresses()...)
	}
	return findings
}

const (
	// assumedBytes stands for an etcd that does not say, and objectBytes for a cluster's objects.
	assumedBytes = 200 << 20
	objectBytes  = 1 << 20
	sizeTimeout  = 5 * time.Second
)

// room estimates what the backups take in the bucket.
func (r *Request) room(ctx context.Context, clusters []hypershift.Cluster, kept int64) string {
	ctx, cancel := context.WithTimeout(ctx, sizeTimeout)
	defer cancel()
	sizes, _ := kube.Each(clusters, func(cluster hypershift.Cluster) (int64, error) { // an error leaves 0
		status, err := etcd.StatusOf(ctx, r.Client, cluster.ControlPlane(), fill.MemberName(0))
		return status.Size, err
	})
	total, assumed := int64(0), 0
	for _, size := range sizes {
		if total += cmp.Or(size, assumedBytes) + objectBytes; size == 0 {
			assumed++
		}
	}
	text := fmt.Sprintf("Keep %s at a time, about %s in the bucket for today's %s", report.Plural(int(kept), "round"),
		report.Bytes(total*kept), report.Plural(len(clusters), "cluster"))
	if assumed > 0 {
		text += fmt.Sprintf(". That assumes %s for the etcd of %d that could not be asked", report.Bytes(assumedBytes), assumed)
	}
	return text + "."
}
