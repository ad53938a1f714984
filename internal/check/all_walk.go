package check

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// rank fills s.rankings, and returns the backups that could not be read.
func (s *Survey) rank(ctx context.Context) (unreadable report.Findings, err error) {
	s.rankings, s.known, s.unusable, s.unread = map[types.NamespacedName]*ranking{}, map[types.NamespacedName]bool{}, nil, nil
	var live []*unstructured.Unstructured
	if s.Client != nil {
		if live, err = s.Client.All(ctx, hypershift.HostedClusters, ""); err != nil {
			return nil, err
		}
	}
	for _, cluster := range live {
		name := types.NamespacedName{Namespace: cluster.GetNamespace(), Name: cluster.GetName()}
		if s.known[name] = true; s.wants(name) && cluster.GetDeletionTimestamp() == nil {
			s.rankingOf(name).live = cluster
		}
	}
	all, err := s.backups(ctx)
	if err != nil {
		return nil, err
	}
	s.Cache.keepOnly(all, s.Now)
	s.listed, s.last = all, lastOfEachSchedule(all)
	w := &walk{Survey: s, silent: map[types.NamespacedName]bool{}}
	for i := range all {
		object := &all[i]
		b := &backup{Options: s.Options, source: s.Velero.Source(object)}
		if !b.checkStatus() {
			s.unusable = append(s.unusable, b)
			continue
		}
		if s.isElsewhere(object) {
			continue
		}
		if !w.hasRoomFor(object) {
			w.readBatch(ctx)
		}
		known := s.Cache.of(object, s.Now)
		if s.filtersRuleOut(object) {
			continue
		}
		if w.silent[locationOf(object)] && !known.listed {
			w.missed(&reading{backup: b, contents: known}, w.noAccess)
			continue
		}
		if s.Progress != nil {
			s.Progress(i, len(all))
		}
		w.batch = append(w.batch, &reading{backup: b, contents: known})
	}
	w.readBatch(ctx)
	if s.Client == nil && !s.choosing {
		s.addClustersOfUnusable(ctx)
	}
	if w.read == 0 && w.noAccess != nil {
		return nil, w.noAccess
	}
	return w.unreadable, ctx.Err()
}

// addClustersOfUnusable keeps a cluster whose backups have all failed, or never ended, from
// going unseen where no live cluster speaks for it.
func (s *Survey) addClustersOfUnusable(ctx context.Context) {
	for _, b := range s.unusable {
		if s.filtersRuleOut(b.source.Backup) {
			continue
		}
		listed, _ := b.source.HostedClusters(ctx) // a backup that failed early has no list
		for _, cluster := range listed {
			if cluster.Wanted && s.wants(cluster.NamespacedName) {
				s.rankingOf(cluster.NamespacedName)
			}
		}
	}
}

// walk reads backups in batches, and ranks each batch in order.
type walk struct {
	*Survey
	batch      []*reading
	read       int
	unreadable report.Findings
	noAccess   error
	// silent has the storage locations for which Velero does not answer.
	silent map[types.NamespacedName]bool
}

func locationOf(backup *velerov1.Backup) types.NamespacedName {
	return types.NamespacedName{Namespace: backup.Namespace, Name: backup.Spec.StorageLocation}
}

// hasRoomFor admits only a backup that names a namespace which the batch does
// not: any other may prove needless once the batch is read. Where every
// backup is to be read, it admits those of a single cluster, which are small.
func (w *walk) hasRoomFor(backup *velerov1.Backup) bool {
	if w.Reach == EveryBackup && len(scope.OfBackup(backup).SpelledClusters()) == 1 {
		return len(w.batch) < w.Parallel
	}
	return len(w.batch) < w.Parallel && slices.ContainsFunc(backup.Spec.IncludedNamespaces, func(namespace string) bool {
		return !slices.ContainsFunc(w.batch, func(r *reading) bool {
			return scope.OfBackup(r.backup.source.Backup).Selects(namespace)
		})
	})
}

func (w *walk) readBatch(ctx context.Context) {
	errs := make([]error, len(w.batch))
	var running sync.WaitGroup
	for i, r := range w.batch {
		running.Go(func() { errs[i] = w.fetch(ctx, r) })
	}
	running.Wait()
	for i, r := range w.batch {
		for _, name := range r.present {
			w.known[name] = true
		}
		object, err := r.backup.source.Backup, errs[i]
		if err == nil {
			w.read++
			w.addCandidates(r)
			continue
		}
		w.missed(r, err)
		w.unreadable.Add(report.BackupUnreadable, r.backup.source.String(),
			"does not count, as it could not be read: "+err.Error(),
			"run `"+report.Program()+" check "+object.Name+"` once that is fixed")
		if errors.Is(err, catalog.ErrNoAnswer) {
			w.silent[locationOf(object)] = true
		}
		if errors.Is(err, catalog.ErrNoAccess) {
			w.noAccess = err
		}
	}
	w.batch = nil
}

// unread is a backup that could not be read.
type unread struct {
	*reading
	why error
}

// missed gives each cluster of a backup that was not read a Choice, so that none
// drops out of a fleet unseen. Without the list of its objects, its filters tell.
func (w *walk) missed(r *reading, why error) {
	if w.unread = append(w.unread, unread{r, why}); !w.choosing && w.Client != nil || len(w.Names) > 0 {
		return
	}
	names := r.intended
	if !r.listed || r.listUnreadable {
		names = scope.OfBackup(r.backup.source.Backup).SpelledClusters()
	}
	for _, name := range names {
		if w.wants(name) {
			w.rankingOf(name)
		}
	}
}

// backups returns those to consider, newest first.
func (s *Survey) backups(ctx context.Context) ([]velerov1.Backup, error) {
	if s.Backup != "" {
		one, err := s.Velero.Find(ctx, s.Backup)
		if err != nil {
			return nil, err
		}
		return []velerov1.Backup{*one}, nil
	}
	all, err := s.Velero.List(ctx)
	return slices.DeleteFunc(all, func(b velerov1.Backup) bool {
		started := catalog.Started(&b)
		return !s.Before.IsZero() && started.After(s.Before) || !s.After.IsZero() && !started.After(s.After)
	}), err
}

func (s *Survey) rankingOf(name types.NamespacedName) *ranking {
	if s.rankings[name] == nil {
		s.rankings[name] = &ranking{}
	}
	return s.rankings[name]
}

func (s *Survey) wants(name types.NamespacedName) bool {
	return s.selects(hosted.Key(name.Namespace, name.Name)) &&
		(len(s.Names) == 0 ||
			slices.ContainsFunc(s.Names, func(typed string) bool { return hypershift.IsCalled(name, typed) }))
}

// open reports whether a backup could change a cluster's answer, or is to be read all the same.
func (s *Survey) open(name types.NamespacedName, backup *velerov1.Backup) bool {
	return s.wants(name) && (s.reaches(backup) || !s.rankings[name].settled(catalog.Started(backup)))
}

// isElsewhere reports whether every backup of one cluster is asked for, and this one has neither of its namespaces.
func (s *Survey) isElsewhere(backup *velerov1.Backup) bool {
	if s.Reach != EveryBackup {
		return false
	}
	only, full := hypershift.ParseName(s.Only)
	filter := scope.OfBackup(backup)
	return full && !filter.Selects(only.Namespace) &&
		!filter.Selects(hypershift.ControlPlaneNamespace(only.Namespace, only.Name))
}

// filtersRuleOut reports, with no request, whether a Backup names nothing but
// the two namespaces of clusters that need it no more. Spelling alone proves
// nothing: clusters-prod looks like the shared namespace of clusters-prod-eu.
func (s *Survey) filtersRuleOut(backup *velerov1.Backup) bool {
	started, include := catalog.Started(backup), backup.Spec.IncludedNamespaces
	if len(s.Names) > 0 && !s.reaches(backup) && !slices.ContainsFunc(s.Names, func(typed string) bool {
		name, _ := hypershift.ParseName(typed) // zero for a bare NAME, which another namespace may have too
		return !s.rankings[name].settled(started)
	}) {
		return true
	}
	explained := map[string]bool{}
	for name := range s.known {
		if controlPlane := hypershift.ControlPlaneNamespace(name.Namespace, name.Name); slices.Contains(include, controlPlane) {
			if s.open(name, backup) {
				return false
			}
			explained[name.Namespace], explained[controlPlane] = true, true
		}
	}
	return len(include) > 0 && !slices.ContainsFunc(include, func(entry string) bool { return !explained[entry] })
}

// unusableFor returns the backups, newer than the chosen one, that were meant
// for a cluster and have failed or not ended.
func (s *Survey) unusableFor(choice Choice, live *unstructured.Unstructured) (findings report.Findings) {
	cluster := standIn(types.NamespacedName{Namespace: choice.ID.Namespace, Name: choice.ID.Name},
		cmp.Or(live, choice.Newest.Cluster))
	for _, b := range s.unusable {
		if choice.Backup != nil && catalog.Started(b.source.Backup).Before(catalog.Started(choice.Backup)) {
			break
		}
		if s.Backup != "" || scope.Covers(b.source.Backup.Spec, cluster, scope.Existing{}) {
			why := b.findings[0]
			findings.Add(report.BackupNotRestorable, why.Object, why.Message, why.Remedy)
		}
	}
	return findings
}

// noteUnread tells of the backups that may be a cluster's newest, and could not be read.
// A fault that may pass is an error, and no reason to use older data.
func (s *Survey) noteUnread(choice *Choice, name types.NamespacedName, ranked *ranking) {
	for _, r := range s.unread {
		source := r.backup.source
		if ranked.settled(catalog.Started(source.Backup)) || !s.mayBeFor(r.reading, name) {
			continue
		}
		choice.Unsure = cmp.Or(choice.Unsure, r.why)
		if ranked.best != nil && errors.Is(r.why, catalog.ErrNoAccess) {
			choice.PassedOver.Add(report.NewerBackupUnreadable, source.String(),
				"may be the newest of "+name.String()+", and could not be read",
				"try again; or give --backup "+ranked.best.Backup.Name+" to accept that older one")
		}
	}
}

// mayBeFor goes by a backup's list of objects, or else by its filters.
func (s *Survey) mayBeFor(r *reading, name types.NamespacedName) bool {
	if r.listed && !r.listUnreadable {
		return slices.Contains(r.intended, name)
	}
	filter, controlPlane := scope.OfBackup(r.backup.source.Backup), hypershift.ControlPlaneNamespace(name.Namespace, name.Name)
	forOthers := slices.ContainsFunc(filter.SpelledClusters(), func(other types.NamespacedName) bool {
		return s.known[other]
	})
	return filter.Names(controlPlane) || filter.Selects(name.Namespace) && !forOthers
}
