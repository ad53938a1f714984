package restore

import (
	"context"
	"fmt"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Without these, CDI refuses a DataVolume whose PVC exists, or fills it again.
const (
	populatedForAnnotation = "cdi.kubevirt.io/storage.populatedFor"
	prePopulatedAnnotation = "cdi.kubevirt.io/storage.prePopulated"
)

const noDiskReason = "its root disk did not come back, and a blank VM cannot rejoin under the old name"

// nodePart restores a part of a KubeVirt node only if the backup has marked it
// as kept. Any other backup may have the VMs without their disks.
func (r *Run) nodePart(ctx context.Context, it *Item) error {
	if it.skipIfMarked() || !hosted.IsNodePart(it.ID, it.Archived) {
		return nil
	}
	mark := it.GetAnnotations()[hypershift.KeptAnnotation]
	kube.Unannotate(it, hypershift.KeptAnnotation)
	if controlPlane, err := r.isControlPlane(ctx, it.ID.Namespace); !controlPlane || mark == hypershift.KeptWithoutVM {
		return err
	}
	switch resource := it.ID.GroupResource; {
	case resource == hypershift.Pods:
		it.skip(ownedReason)
	case mark == hypershift.KeptWithDisk && resource == hypershift.PersistentVolumeClaims:
		return r.keptDisk(ctx, it)
	case mark == hypershift.KeptWithDisk:
		return r.followDisk(ctx, it)
	case resource == hypershift.Machines || resource == hypershift.KubevirtMachines:
		cluster, err := r.restoredCluster(ctx, it.ID.Namespace)
		if err != nil || cluster.Unstructured != nil && !hosted.RunsNodeVMs(cluster) {
			return err
		}
		it.skip(hypershift.ReplacedNodeReason)
	default:
		it.skip(hypershift.ReplacedNodeReason)
	}
	return nil
}

// keptDisk lets a PVC come back only with its data.
func (r *Run) keptDisk(ctx context.Context, it *Item) error {
	if hypershift.String(it.Archived, "status", "phase") != "Bound" {
		it.skip("it was still being filled")
		return nil
	}
	hasData, err := r.getsData(ctx, it)
	switch {
	case err != nil:
		return err
	case hasData:
		kube.Annotate(it, populatedForAnnotation, it.ID.Name)
	case r.allowsNewNodes() || !strings.HasSuffix(it.ID.Name, hypershift.RootDiskSuffix):
		it.skip("it would come back blank")
	default:
		return fmt.Errorf("this root disk would come back blank: "+
			"the backup has no snapshot of it, or the Restore has restorePVs: false. "+
			"Restore with its volume, or with the annotation %s=true, which replaces its node",
			hypershift.AllowNewNodesAnnotation)
	}
	return nil
}

// getsData looks at what Velero has done for a PVC so far: its own actions run
// before ours, and PersistentVolumes are restored first.
func (r *Run) getsData(ctx context.Context, it *Item) (bool, error) {
	annotations, restorePVs := it.Archived.GetAnnotations(), r.restore.Spec.RestorePVs
	if annotations[velerov1.VolumeSnapshotLabel]+annotations[velerov1.DataUploadNameAnnotation] != "" &&
		(restorePVs == nil || *restorePVs) {
		return true, nil
	}
	volume := ordering.NewID(hypershift.PersistentVolumes, "", hypershift.String(it.Archived, "spec", "volumeName"))
	for _, id := range []ordering.ID{it.ID, volume} {
		if id.Name == "" {
			continue
		}
		if live, err := r.client.Find(ctx, id); err != nil || live != nil {
			return live != nil, err
		}
	}
	return false, nil
}

// followDisk restores the other parts of a kept node if its PVC is in. A Machine
// that is skipped here keeps the cluster held.
func (r *Run) followDisk(ctx context.Context, it *Item) error {
	disk := hosted.RootDisk(it.ID.Namespace, it.ID.Name)
	// What has never joined the guest can start afresh under its name, and a cache
	// that is imported again under its name changes no machine template.
	optional := hypershift.String(it.Unstructured, "spec", "providerID") == ""
	switch it.ID.GroupResource {
	case hypershift.Machines:
		disk = hosted.RootDisk(it.ID.Namespace, hypershift.String(it.Unstructured, "spec", "infrastructureRef", "name"))
	case hypershift.VirtualMachines:
		optional = false
	case hypershift.DataVolumes:
		disk.Name, optional = it.ID.Name, !strings.HasSuffix(it.ID.Name, hypershift.RootDiskSuffix)
		kube.Unannotate(it, prePopulatedAnnotation)
	}
	claim, err := r.client.Find(ctx, disk)
	switch {
	case err != nil:
		return err
	case claim == nil && !optional:
		it.skip(noDiskReason)
	case claim != nil && it.ID.GroupResource == hypershift.DataVolumes:
		kube.Annotate(it, prePopulatedAnnotation, it.ID.Name)
	}
	return nil
}
