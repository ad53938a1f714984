package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// volumeRecord is Velero's volume info for etcd's claims, or why there is none.
type volumeRecord struct {
	err     error
	byClaim map[types.NamespacedName]catalog.Volume
	users   map[string][]string // the namespaces that have each snapshot handle
}

// volumeRecord fetches the volume info when it is first needed.
func (b *backup) volumeRecord(ctx context.Context) *volumeRecord {
	if b.volumes != nil {
		return b.volumes
	}
	volumes, err := b.source.Volumes(ctx)
	b.volumes = &volumeRecord{err: err, byClaim: map[types.NamespacedName]catalog.Volume{}, users: map[string][]string{}}
	for _, volume := range volumes {
		claim := types.NamespacedName{Namespace: volume.Namespace, Name: volume.Claim}
		// A volume can be skipped by one method and captured by another.
		if known, ok := b.volumes.byClaim[claim]; hypershift.IsEtcdClaim(claim.Name) && (!ok || known.Problem() != "") {
			b.volumes.byClaim[claim] = volume
			if handle := volume.Handle(); handle != "" {
				b.volumes.users[handle] = append(b.volumes.users[handle], claim.Namespace)
			}
		}
	}
	return b.volumes
}

func (s *subject) checkEtcdVolumes(ctx context.Context) (detail string) {
	claims := s.EtcdClaims()
	objectsOnly := s.Record != nil && s.Record.Method == hypershift.NoEtcd
	volumes := &volumeRecord{}
	if len(claims) > 0 {
		volumes = s.backup.volumeRecord(ctx)
	}
	var problems []string
	var captured []catalog.Volume
	unknown := 0
	for _, claim := range claims {
		volume, recorded := volumes.byClaim[nameOf(claim)]
		snapshotted, lost := s.archivedSnapshot(claim)
		switch {
		case lost != "":
			s.add(report.EtcdSnapshotDeleted, claim, lost+", so the claim would stay Pending", anotherBackup)
			problems = append(problems, claim.Name+": its snapshot is gone")
		case volumes.err != nil && (snapshotted || !objectsOnly):
			unknown++
		case recorded && volume.Problem() != "":
			problems = append(problems, claim.Name+": "+volume.Problem())
		case recorded:
			captured = append(captured, volume)
			if slices.ContainsFunc(volumes.users[volume.Handle()], func(namespace string) bool {
				return namespace != s.controlPlane
			}) {
				s.add(report.EtcdSnapshotShared, claim,
					"has the same snapshot, "+volume.Handle()+", as another cluster's etcd", anotherBackup)
			}
		case snapshotted:
			captured = append(captured, catalog.Volume{Claim: claim.Name, Method: "CSISnapshot"})
		default:
			problems = append(problems, claim.Name+": no snapshot or file-system backup was taken")
		}
	}

	members, possible := s.Cluster.EtcdMembers(), len(captured)+unknown
	if len(claims) < members {
		problems = append(problems,
			fmt.Sprintf("the backup has %d of its %s", len(claims), report.Plural(members, "PersistentVolumeClaim")))
	}
	if possible == 0 && objectsOnly {
		problems = []string{"the backup was of objects only, with the etcd method none"}
	}
	s.result.Findings = append(s.result.Findings, hosted.JudgeVolumes(s.Cluster, possible, problems)...)
	if problem := fill.NoTemplate; possible > 0 && !objectsOnly && s.backup.Into == nil &&
		fill.TemplateIn(s.backup.inv, s.Cluster) == nil {
		s.add(problem.Code, s.id, problem.Message, problem.Remedy)
	}
	switch {
	case unknown > 0 && errors.Is(volumes.err, catalog.ErrTarballOnly):
		s.add(report.EtcdNotChecked, s.id,
			"a tarball has etcd's claims, but does not say whether their data was captured", byName)
	case unknown > 0:
		s.outOfReach("Velero's record of etcd's volumes", volumes.err)
	case len(captured) > 0:
		s.checkRepository(ctx)
		return fmt.Sprintf("by Velero's record, %d of %s captured by %s", len(captured),
			report.Plural(members, "volume"), s.checkWhereabouts(captured))
	}
	return report.Plural(len(claims), "claim")
}

// checkRepository finds that the bucket has lost all of etcd's volumes. Deep
// finds that as it reads them.
func (s *subject) checkRepository(ctx context.Context) {
	volumes := s.volumesInBucket()
	if len(volumes) == 0 || s.backup.Deep && s.backup.Snapshot == nil {
		return
	}
	switch err := s.backup.source.FindRepository(ctx, volumes[0]); {
	case errors.Is(err, catalog.ErrGone):
		s.noteUnread(s.id, repositoryOfVolumes, err)
	case errors.Is(err, catalog.ErrTarballOnly):
		s.add(report.EtcdNotChecked, s.id, "a folder does not say whether "+repositoryOfVolumes+" still exists", byName)
	case err != nil:
		s.outOfReach(repositoryOfVolumes, err)
	}
}

// checkWhereabouts says how the volumes were captured, and where their data is.
func (s *subject) checkWhereabouts(captured []catalog.Volume) string {
	var ways, local []string
	for _, volume := range captured {
		switch mover := volume.ForeignMover(); {
		case mover != "":
			ways = append(ways, "data mover "+mover+"; wherever that keeps them")
			if s.backup.Snapshot == nil {
				s.add(report.EtcdNotChecked, s.id,
					"its etcd's volumes are with the data mover "+mover+", which was not asked",
					"see with that mover's own tools that it still has them")
			}
		case !volume.InBucket():
			ways, local = append(ways, volume.Method+"; only in the old cluster's storage"), append(local, volume.Claim)
		case volume.PodVolume.Handle != "":
			ways = append(ways, "file-system backup; in the bucket")
		default:
			ways = append(ways, "the data mover; in the bucket")
		}
	}
	if len(local) > 0 {
		s.add(report.EtcdDataNotInBucket, s.id, "its etcd's data is not in the bucket. The data of "+report.Some(local)+
			" is only in snapshots, which are lost if the old cluster's storage is lost",
			"unless those snapshots outlive that cluster and the target can read them, "+
				"back up with the method directSnapshot, or with --snapshot-move-data")
	}
	slices.Sort(ways)
	return strings.Join(slices.Compact(ways), ", and by ")
}

// archivedSnapshot follows a claim to the CSI snapshot that Velero will fill it
// from. The data mover keeps no such objects: it deletes its snapshot when done.
func (s *subject) archivedSnapshot(claim ordering.ID) (found bool, lost string) {
	obj := s.Object(claim)
	if obj == nil {
		return false, ""
	}
	annotations := obj.GetAnnotations()
	name := annotations[velerov1.VolumeSnapshotLabel]
	if name == "" || annotations[velerov1.DataUploadNameAnnotation] != "" {
		return false, ""
	}
	snapshot := s.Object(s.InPlane(hypershift.VolumeSnapshots, name))
	if !restorable(snapshot) {
		return false, "its VolumeSnapshot " + name + " was deleted during the backup"
	}
	content := hypershift.String(snapshot, "status", "boundVolumeSnapshotContentName")
	if !restorable(s.Object(ordering.NewID(hypershift.VolumeSnapshotContents, "", content))) {
		return false, "the VolumeSnapshotContent of its VolumeSnapshot " + name + " is not in the backup"
	}
	return true, ""
}

func restorable(obj *unstructured.Unstructured) bool {
	return obj != nil && obj.GetDeletionTimestamp() == nil && obj.GetAnnotations()[hypershift.SkippedAnnotation] == ""
}
