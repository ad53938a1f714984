package actions

import (
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Why a volume is left out.
const (
	bootImageReason = "HyperShift imports its boot image again"
	snapshotReason  = "etcd comes back from its snapshot"
)

func (r *backupRun) claim(ctx context.Context, it *backupItem) error {
	if err := r.needless(ctx, it); err != nil {
		return err
	}
	return r.checkClaimSnapshot(ctx, it)
}

// volume follows its claim. Restored alone, a retained volume would wait for
// the new claim of that name, and hand it stale data.
func (r *backupRun) volume(ctx context.Context, it *backupItem) error {
	return r.leaveOutIfNeedless(ctx, it, claimOf(it.Unstructured), nil)
}

func claimOf(volume *unstructured.Unstructured) ordering.ID {
	return ordering.NewID(hypershift.PersistentVolumeClaims,
		hypershift.String(volume, "spec", "claimRef", "namespace"), hypershift.String(volume, "spec", "claimRef", "name"))
}

// needless serves the resources that are judged by themselves.
func (r *backupRun) needless(ctx context.Context, it *backupItem) error {
	return r.leaveOutIfNeedless(ctx, it, it.id, it.Unstructured)
}

// leaveOutIfNeedless leaves the item out if subject is one of etcd's Pods or
// claims beside a snapshot, or a boot image. obj is subject's object, if at hand.
func (r *backupRun) leaveOutIfNeedless(ctx context.Context, it *backupItem, subject ordering.ID, obj *unstructured.Unstructured) error {
	cluster, ours, err := r.clusterIn(ctx, subject.Namespace, it.log)
	if !ours {
		return err
	}
	if live.IsEtcdVolume(subject) {
		method, err := r.method(ctx, cluster)
		if err != nil || method != hypershift.EtcdSnapshot {
			return err
		}
		it.leaveOut(snapshotReason)
		if r.first("etcd volumes " + subject.Namespace) {
			it.log.Warnf("HostedCluster %s: the backup's filters select etcd's Pods or volumes, which its etcd snapshot makes needless. They will not be restored, "+
				"but Velero may snapshot them first; select the HostedCluster by label, or skip them with a volume policy.", cluster.Key())
		}
		return nil
	}
	if cluster.Platform() != "KubeVirt" || subject.GroupResource == hypershift.Pods {
		return nil
	}
	boot, err := r.isBootImage(ctx, subject, obj)
	if boot {
		it.leaveOut(bootImageReason)
	}
	return err
}

func (r *backupRun) isBootImage(ctx context.Context, id ordering.ID, obj *unstructured.Unstructured) (bool, error) {
	if obj == nil {
		claims, err := r.live.Objects(ctx, id.GroupResource, id.Namespace)
		if obj = claims[id]; obj == nil {
			return false, err
		}
	}
	owner := ordering.NewID(hypershift.DataVolumes, id.Namespace, hypershift.DataVolumeOf(obj))
	if hypershift.IsBootImage(obj) || owner.Name == "" {
		return hypershift.IsBootImage(obj), nil
	}
	dataVolumes, err := r.live.Objects(ctx, hypershift.DataVolumes, id.Namespace)
	return dataVolumes[owner] != nil && hypershift.IsBootImage(dataVolumes[owner]), err
}

// etcdPodAction is the backup action for etcd's Pods.
type etcdPodAction struct{ *backupAction }

func (etcdPodAction) Name() string { return etcdPodActionName }

func (etcdPodAction) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{IncludedResources: resourceNames(etcdPodHandlers), LabelSelector: "app=" + hypershift.EtcdName}, nil
}

var etcdPodHandlers = map[schema.GroupResource]backupHandler{hypershift.Pods: (*backupRun).needless}

func (a etcdPodAction) Execute(item runtime.Unstructured, backup *velerov1.Backup) (runtime.Unstructured, []velero.ResourceIdentifier, string, []velero.ResourceIdentifier, error) {
	return a.execute(item, backup, etcdPodHandlers)
}
