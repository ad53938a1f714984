package protect

import (
	"context"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// TakesSnapshots reports whether a cluster's etcd can go to a location as one snapshot.
func TakesSnapshots(cluster hypershift.Cluster, location *velerov1.BackupStorageLocation) bool {
	return !cluster.EtcdSharded() && objectstore.ProviderOf(location) != ""
}

func describe(location *velerov1.BackupStorageLocation) string {
	return "storage location " + location.Namespace + "/" + location.Name
}

// CheckLocation returns why Velero would store no backup in a location.
func CheckLocation(location *velerov1.BackupStorageLocation) (findings report.Findings) {
	if location.Status.Phase != velerov1.BackupStorageLocationPhaseAvailable {
		findings.Add(report.LocationUnusable, describe(location),
			strings.TrimSuffix("is not Available: "+location.Status.Message, ": "),
			"mend its bucket or its credential, until `velero backup-location get` shows it as Available")
	}
	if location.Spec.AccessMode == velerov1.BackupStorageLocationAccessModeReadOnly {
		findings.Add(report.LocationUnusable, describe(location), "is read-only",
			"set its accessMode to ReadWrite, or choose another with --storage-location")
	}
	return findings
}

// batch is the clusters that one Backup or Schedule is for, and its annotations, which may choose etcd's method.
type batch struct {
	clusters    []hypershift.Cluster
	annotations map[string]string
}

// preflight notes in the plan what would make the backups useless. Where a selector also
// has clusters that can be backed up, one that cannot gets its verdict, and stops no other.
func (r *Request) preflight(
	ctx context.Context, plan *Plan, location *velerov1.BackupStorageLocation, batches ...batch,
) error {
	plan.Findings = slices.Concat(plan.Findings,
		check.Plugins(ctx, r.Velero, location.Namespace, ""), CheckLocation(location))
	settings, err := config.Load(ctx, r.Client, location.Namespace)
	if err != nil {
		return err
	}
	// The node agent moves volumes' data to the bucket.
	daemonSets := schema.GroupResource{Group: "apps", Resource: "daemonsets"}
	agent, err := r.Client.Find(ctx, ordering.NewID(daemonSets, location.Namespace, "node-agent"))
	if err != nil {
		return err
	}
	var stuck report.Findings
	total := 0
	for _, b := range batches {
		settings := settings
		settings.Override("", b.annotations)
		// A selector's later clusters are likely to be plain ones.
		if len(b.clusters) == 0 {
			if why, remedy := whyNoEtcd(objectstore.ProviderOf(location) != "", settings.Method, agent != nil); why != "" {
				stuck.Add(report.EtcdCannotReachBucket, describe(location), why, remedy)
			}
		}
		for _, cluster := range b.clusters {
			why, remedy := whyNoEtcd(TakesSnapshots(cluster, location), settings.Method, agent != nil)
			if total++; why != "" && cluster.EtcdManaged() {
				stuck.On(report.EtcdCannotReachBucket, ordering.IDOf(cluster.Unstructured), why, remedy)
			}
		}
	}
	if len(r.Names) > 0 || len(stuck) >= total {
		plan.Findings = append(plan.Findings, stuck...)
		return nil
	}
	for _, f := range stuck {
		verdict := report.Cluster{Namespace: f.ID.Namespace, Name: f.ID.Name, Findings: report.Findings{f}}
		verdict.Conclude(report.Restorable, report.NotRestorable)
		plan.Clusters = append(plan.Clusters, verdict)
	}
	return nil
}

// withoutVerdict returns the clusters that preflight has not ruled out.
func (p *Plan) withoutVerdict(clusters []hypershift.Cluster) []hypershift.Cluster {
	return slices.DeleteFunc(slices.Clone(clusters), func(cluster hypershift.Cluster) bool {
		return slices.ContainsFunc(p.Clusters, func(c report.Cluster) bool { return isOf(c, cluster) })
	})
}

func isOf(verdict report.Cluster, cluster hypershift.Cluster) bool {
	return verdict.Namespace == cluster.GetNamespace() && verdict.Name == cluster.GetName()
}

func whyNoEtcd(takesSnapshots bool, method hypershift.Method, hasAgent bool) (why, remedy string) {
	const none = "would get no etcd data into the bucket: "
	switch {
	case method == hypershift.NoEtcd:
		return none + "the etcd method is none",
			"remove etcdBackupMethod from the plugin's settings, or " + hypershift.MethodAnnotation + " from the Schedule"
	case method.TakesSnapshot() && !takesSnapshots:
		return none + string(method) + " needs S3 or Azure Blob, and an etcd without shards",
			"use the etcd method volumeSnapshot, or another storage location"
	case (method == hypershift.VolumeSnapshot || !takesSnapshots) && !hasAgent:
		return none + "that has to come from its volumes, and Velero has no node agent to move them",
			"turn the node agent on (`velero install --use-node-agent`, or nodeAgent in OADP's DataProtectionApplication), " +
				"or use directSnapshot, which needs S3 or Azure Blob, and an etcd without shards"
	}
	return "", ""
}

// notes are what someone who begins to protect clusters should know.
func notes(location *velerov1.BackupStorageLocation, clusters []hypershift.Cluster) (findings report.Findings) {
	settings := location.Spec.Config
	if settings["kmsKeyId"]+settings["customerKeyEncryptionFile"]+settings["customerKeyEncryptionSecret"] == "" {
		findings.Add(report.BucketHoldsKeys, describe(location),
			"will hold each cluster's CA keys and admin kubeconfig, so whoever can read its bucket is admin on every guest",
			"limit who may read the bucket, or give the location a key of its own, such as kmsKeyId")
	}
	for _, cluster := range clusters {
		view := &hosted.View{ID: ordering.IDOf(cluster.Unstructured), Cluster: cluster}
		findings = append(findings, view.Addresses()...)
	}
	return findings
}
