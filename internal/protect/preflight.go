package protect

import (
	"context"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// TakesSnapshots reports whether a cluster's etcd can go to a location as one snapshot.
func TakesSnapshots(cluster hypershift.Cluster, location *velerov1.BackupStorageLocation) bool {
	return !cluster.EtcdSharded() && objectstore.ProviderOf(location) != ""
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
		check.Plugins(ctx, r.Velero, location.Namespace, ""), schedule.CheckLocation(location))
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
	_, hasRequests, err := r.Client.Kind(hypershift.EtcdBackups)
	if err != nil {
		return err
	}
	has := movers{nodeAgent: agent != nil, etcdBackups: hasRequests}
	var stuck report.Findings
	total := 0
	for _, b := range batches {
		settings := settings
		settings.Override("", b.annotations)
		// A selector's later clusters are likely to be plain ones.
		if len(b.clusters) == 0 {
			if why, remedy := whyNoEtcd(objectstore.ProviderOf(location) != "", settings.Method, has); why != "" {
				stuck.Add(report.EtcdCannotReachBucket, schedule.DescribeLocation(location), why, remedy)
			}
		}
		for _, cluster := range b.clusters {
			why, remedy := whyNoEtcd(TakesSnapshots(cluster, location), settings.Method, has)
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

// movers says what the management cluster has that can move etcd's data.
type movers struct{ nodeAgent, etcdBackups bool }

func whyNoEtcd(takesSnapshots bool, method hypershift.Method, has movers) (why, remedy string) {
	const none = "would get no etcd data into the bucket: "
	switch {
	case method == hypershift.NoEtcd:
		return none + "the etcd method is none",
			"remove etcdBackupMethod from the plugin's settings, or " + hypershift.MethodAnnotation + " from the Schedule"
	case method.TakesSnapshot() && !takesSnapshots:
		return none + string(method) + " needs S3 or Azure Blob, and an etcd without shards",
			"use the etcd method volumeSnapshot, or another storage location"
	case method == hypershift.EtcdSnapshot && !has.etcdBackups:
		return none + string(method) + " needs HCPEtcdBackup, which this HyperShift does not serve",
			"use the etcd method directSnapshot"
	case (method == hypershift.VolumeSnapshot || !takesSnapshots) && !has.nodeAgent:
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
		findings.Add(report.BucketHoldsKeys, schedule.DescribeLocation(location),
			"will hold each cluster's CA keys and admin kubeconfig, so whoever can read its bucket is admin on every guest",
			"limit who may read the bucket, or give the location a key of its own, such as kmsKeyId")
	}
	for _, cluster := range clusters {
		view := &hosted.View{ID: ordering.IDOf(cluster.Unstructured), Cluster: cluster}
		findings = append(findings, view.Addresses()...)
	}
	return findings
}
