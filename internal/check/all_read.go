package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// contents is what is known of the inside of one backup.
type contents struct {
	since time.Time
	// listed says that Velero's list of the objects was asked for. present has the
	// HostedClusters in it, and intended those that the backup may be for.
	listed, listUnreadable bool
	present, intended      []types.NamespacedName

	loaded   bool
	err      error
	objects  int
	findings report.Findings // about the archive as a whole
	verdicts map[types.NamespacedName]verdict
}

// verdict is what one backup holds of one hosted cluster.
type verdict struct {
	// errors are the backup's own. result has the target's too.
	errors   report.Findings
	result   report.Cluster
	archived *unstructured.Unstructured // nil if it cannot be read
	view     *hosted.View
	// The snapshot in record, or else volumes, is where etcd's data was found.
	record  *hypershift.Record
	volumes []catalog.Volume
	summary Summary
	signers *signerHistory
}

// reading is one backup in one survey.
type reading struct {
	backup *backup
	*contents
	// doubts says, for this survey alone, why the store could not confirm an earlier verdict.
	doubts map[types.NamespacedName]error
}

// fetch downloads what the clusters that are still open need of a backup. It
// changes nothing but r, so several may run at once.
func (s *Survey) fetch(ctx context.Context, r *reading) error {
	source := r.backup.source
	open := func(name types.NamespacedName) bool { return s.open(name, source.Backup) }
	if !r.listed {
		if err := r.list(ctx); err != nil {
			return err
		}
	}
	if !r.listUnreadable && !slices.ContainsFunc(r.intended, open) {
		return nil
	}
	if !r.loaded || r.outdated(ctx, open) {
		// A later survey may ask about any of its clusters.
		r.err = s.load(ctx, r, func(name types.NamespacedName) bool {
			return open(name) || s.Cache != nil && s.wants(name)
		})
		// A fault on the way to the backup says nothing of it, and costs no download to try again.
		r.since, r.loaded = s.Now, !errors.Is(r.err, catalog.ErrNoAccess) && ctx.Err() == nil
	}
	return r.err
}

func (r *reading) list(ctx context.Context) error {
	listed, err := r.backup.source.HostedClusters(ctx)
	if errors.Is(err, catalog.ErrNoAnswer) {
		return err
	}
	r.listed, r.listUnreadable = true, err != nil
	for _, cluster := range listed {
		r.present = append(r.present, cluster.NamespacedName)
		if cluster.Wanted {
			r.intended = append(r.intended, cluster.NamespacedName)
		}
	}
	return nil
}

// load reads the tarball, and judges the chosen clusters that the backup is for.
func (s *Survey) load(ctx context.Context, r *reading, chosen func(types.NamespacedName) bool) error {
	r.verdicts = nil
	b := &backup{Options: s.Options, source: r.backup.source}
	if err := b.load(ctx, s.choosing); err != nil {
		return err
	}
	preview, err := newTarget(ctx, b)
	if err != nil {
		return targetFault(err)
	}
	verdicts := map[types.NamespacedName]verdict{}
	for _, m := range b.members {
		name := types.NamespacedName{Namespace: m.id.Namespace, Name: m.id.Name}
		if m.neighbour || !chosen(name) {
			continue
		}
		v := verdict{archived: b.inv.Object(m.id)}
		if s.choosing {
			v.view = b.inv.View(m.id, b.source.Name())
		}
		if s.Need != nil {
			lacks, relevant := s.Need(v.view)
			if v.errors = lacks.Errors(); relevant && v.archived != nil {
				verdicts[name] = v
			}
			continue
		}
		judged, err := b.judge(ctx, m)
		if err != nil {
			return err
		}
		if v.errors = Faults(judged.result.Findings); len(v.errors) == 0 {
			if err := preview.check(ctx, judged); err != nil {
				return targetFault(err)
			}
		}
		v.result, v.record, v.summary = judged.conclude(), judged.Record, judged.summary
		v.volumes = b.capturedVolumes(m.controlPlane)
		if !s.choosing && v.archived != nil {
			v.signers = newSignerHistory(v.archived, b.inv)
		}
		verdicts[name] = v
	}
	// A verdict of "not checked" would be kept, and pass for restorable.
	if b.volumes != nil && errors.Is(b.volumes.err, catalog.ErrNoAccess) {
		return b.volumes.err
	}
	r.objects, r.findings, r.verdicts = b.describe().Objects, b.findings, verdicts
	return nil
}

// targetFault says nothing of the backup, so it must not lead to an older one.
func targetFault(err error) error { return catalog.NoAccess(fmt.Errorf("asking the target: %w", err)) }

// outdated reports whether the store has lost something since the backup was judged,
// or can be asked now where it could not then.
func (r *reading) outdated(ctx context.Context, open func(types.NamespacedName) bool) bool {
	r.doubts = map[types.NamespacedName]error{}
	for name, v := range r.verdicts {
		if len(v.errors) > 0 || !open(name) {
			continue
		}
		doubted := slices.ContainsFunc(v.result.Findings, IsDoubt)
		switch err := v.lookAgain(ctx, r.backup.source); {
		case errors.Is(err, catalog.ErrGone), err == nil && doubted:
			r.doubts = nil
			return true
		case err != nil && !doubted:
			r.doubts[name] = err
		}
	}
	return false
}

// addCandidates ranks a backup for each of its clusters that is still open.
func (s *Survey) addCandidates(r *reading) {
	source := r.backup.source
	for name, v := range r.verdicts {
		if s.known[name] = true; s.open(name, source.Backup) {
			v.result.Backup = source.Describe(r.objects)
			v.result.Findings = slices.Concat(v.result.Findings, r.findings, r.backup.findings)
			if err := r.doubts[name]; err != nil {
				v.result.Findings.On(report.EtcdOutOfReach, hosted.Key(name.Namespace, name.Name),
					"the files of backup "+source.Name()+" could not be looked up again: "+err.Error(), runWithCredential)
			}
			s.rankingOf(name).add(&candidate{Taken{source.Backup, v.archived}, v})
		}
	}
}
