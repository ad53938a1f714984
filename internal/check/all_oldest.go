package check

import (
	"context"
	"slices"
	"sort"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// Oldest returns how far back each cluster with a restorable backup can go. After a Run with the
// Reach EveryBackup, that is its oldest restorable data. Otherwise it is its oldest backup that is
// still in the bucket, and against which nothing is known. That is read only if it had errors, which may be
// another cluster's, or is older than the HostedCluster, and so may be of an earlier cluster with the same name.
func (s *Survey) Oldest(ctx context.Context) map[types.NamespacedName]time.Time {
	h := s.newHistory()
	oldest := map[types.NamespacedName]time.Time{}
	for name, r := range s.rankings {
		if r.best == nil {
			continue
		}
		oldest[name] = r.best.DataTime()
		judged := map[*velerov1.Backup]bool{}
		for _, p := range s.Points(name) {
			if judged[p.Backup] = true; len(p.Errors) == 0 && p.DataTime().Before(oldest[name]) {
				oldest[name] = p.DataTime()
			}
		}
		if s.Reach == EveryBackup {
			continue
		}
		cluster := hypershift.Cluster{Unstructured: r.best.Cluster}
		for _, backups := range [][]*velerov1.Backup{h.named[cluster.ControlPlane()], h.shared} {
			earlier := slices.DeleteFunc(slices.Clone(backups), func(b *velerov1.Backup) bool {
				return judged[b] || !catalog.Started(b).Before(oldest[name]) ||
					!scope.Covers(b.Spec, cluster, scope.Existing{})
			})
			if first := firstWith(earlier, func(b *velerov1.Backup) bool { return h.holds(ctx, b, name) }); first != nil {
				oldest[name] = catalog.Started(first)
			}
		}
	}
	return oldest
}

// firstWith relies on a cluster being in a series of backups from some time on, most often from the start.
func firstWith(backups []*velerov1.Backup, holds func(*velerov1.Backup) bool) *velerov1.Backup {
	if len(backups) > 0 && holds(backups[0]) {
		return backups[0]
	}
	if i := sort.Search(len(backups), func(i int) bool { return holds(backups[i]) }); i < len(backups) {
		return backups[i]
	}
	return nil
}

// history has the backups that count by Velero's record, oldest first.
type history struct {
	*Survey
	// named has those that spell a cluster out, by its control-plane namespace, and shared the others.
	named  map[string][]*velerov1.Backup
	shared []*velerov1.Backup
	read   map[*velerov1.Backup]*reading
}

func (s *Survey) newHistory() *history {
	h := &history{Survey: s, named: map[string][]*velerov1.Backup{}, read: map[*velerov1.Backup]*reading{}}
	for i := range slices.Backward(s.listed) {
		b := &s.listed[i]
		objectsOnly := b.Annotations[hypershift.MethodAnnotation] == string(hypershift.NoEtcd)
		if !phase.CanBeRestored(b.Status.Phase) || objectsOnly {
			continue
		}
		spelled := scope.OfBackup(b).SpelledClusters()
		if len(spelled) == 0 {
			h.shared = append(h.shared, b)
		}
		for _, name := range spelled {
			controlPlane := hypershift.ControlPlaneNamespace(name.Namespace, name.Name)
			h.named[controlPlane] = append(h.named[controlPlane], b)
		}
	}
	return h
}

// holds reports whether a backup whose filters take a cluster has it. One that cannot be read does not.
func (h *history) holds(ctx context.Context, b *velerov1.Backup, name types.NamespacedName) bool {
	if h.read[b] == nil {
		h.read[b] = &reading{backup: &backup{Options: h.Options, source: h.Velero.Source(b)}, contents: &contents{}}
	}
	r, ranked := h.read[b], h.rankings[name]
	if len(scope.OfBackup(b).SpelledClusters()) == 0 {
		if !r.listed {
			r.listed, r.err = true, r.list(ctx)
		}
		if !slices.Contains(r.intended, name) {
			return false
		}
	}
	sameCluster := ranked.live == nil || !catalog.Started(b).Before(ranked.live.GetCreationTimestamp().Time)
	if sameCluster && b.Status.Phase == velerov1.BackupPhaseCompleted {
		return r.backup.source.FindFiles(ctx, nil) == nil
	}
	if !r.loaded {
		r.loaded, r.err = true, h.load(ctx, r, h.wants)
	}
	v, judged := r.verdicts[name]
	return judged && len(ranked.point(&candidate{Taken{b, v.archived}, v}).Errors) == 0
}
