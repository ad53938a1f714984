package check

import (
	"context"
	"errors"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// checkNodeDisks finds the root disks that a restore would refuse as blank: their
// PVCs are in the backup, and their data is not.
func (s *subject) checkNodeDisks(ctx context.Context) {
	if !s.KeepsKubeVirtNodes() {
		return
	}
	volumes, err := s.backup.source.Volumes(ctx)
	if errors.Is(err, catalog.ErrNoAccess) {
		s.outOfReach("Velero's record of its nodes' disks", err)
		return
	} else if err != nil {
		s.add(report.NodeDisksNotChecked, s.id,
			"keeps its KubeVirt nodes, but whether their disks were captured is not known: "+err.Error(), byName)
		return
	}
	for _, machine := range s.AllMachines() {
		disk := hosted.RootDisk(s.ControlPlane, machine.Infrastructure)
		// A file-system backup comes back only through its Pod, which KubeVirt makes anew.
		captured := slices.ContainsFunc(volumes, func(volume catalog.Volume) bool {
			return volume.Namespace == disk.Namespace && volume.Claim == disk.Name && volume.Problem() == "" &&
				volume.Method != "PodVolumeBackup"
		})
		if machine.ProviderID != "" && !machine.Deleting && s.Has(disk) && !captured {
			s.add(report.NodeDiskMissing, disk,
				"has no snapshot in the backup, so the node that boots from it cannot come back",
				"use another backup, or restore with "+hypershift.AllowNewNodesAnnotation+"=true, which replaces that node")
		}
	}
}
