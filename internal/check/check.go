// Package check tells whether the hosted clusters in a backup will restore.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Options say what to check beyond the objects.
type Options struct {
	Now time.Time
	// Only is "NAMESPACE/NAME" or "NAME" to judge one cluster, or "" for all.
	Only  string
	Graph bool
	Deep  bool
	// Snapshot is read in place of the one in the store.
	Snapshot io.Reader
	// Keep, unless nil, is given the etcd data that Deep read, and must close it.
	// It is for one cluster.
	Keep func(*Data)
	// Target is the cluster to preview a restore against, or nil.
	Target *kube.Client
	// TargetVelero is Velero's namespace there, if not the Backup's.
	TargetVelero string
	// NewHosts is as in hosted.View.
	NewHosts bool
	// VeleroLooksToo says that a restore is to follow, which looks for etcd's data with Velero's own
	// rights. OnlyHere says that no other management cluster needs the backup. Each spares an error.
	VeleroLooksToo, OnlyHere bool
	// Into, unless nil, is the running cluster that is to get etcd's data, and Keys are its
	// AES-CBC keys. Only that data is judged then, and against that cluster.
	Into *hosted.View
	Keys [][]byte
}

func (o Options) selects(id ordering.ID) bool {
	return o.Only == "" || hypershift.IsCalled(nameOf(id), o.Only)
}

func nameOf(id ordering.ID) types.NamespacedName {
	return types.NamespacedName{Namespace: id.Namespace, Name: id.Name}
}

// backup is one backup under examination.
type backup struct {
	Options
	source   *catalog.Source
	inv      *archived.Inventory
	members  []*member
	findings report.Findings
	volumes  *volumeRecord
	// unlisted says why no other management cluster will list the backup, or is empty.
	unlisted string
	// undescribed is why the store would not tell that.
	undescribed error
}

// member is a HostedCluster in the archive. It is small: all exist at once.
type member struct {
	id           ordering.ID
	controlPlane string
	neighbour    bool
}

// subject is one hosted cluster under examination.
type subject struct {
	*hosted.View
	*member
	backup *backup
	result report.Cluster
	// snapshotURL is set unless the snapshot is known to be of no use.
	snapshotURL string
	stored      *fill.Stored
	summary     Summary
	// unread says what Deep could not read.
	unread report.Findings
}

func (s *subject) add(code report.Code, id ordering.ID, message, remedy string) {
	s.result.Findings.On(code, id, message, remedy)
}

// reader returns the cluster whose API server is to read etcd's data.
func (s *subject) reader() *hosted.View { return cmp.Or(s.backup.Into, s.View) }

// Facts returns what was seen in an object that is not kept whole.
func (s *subject) Facts(id ordering.ID) archived.Facts { return s.backup.inv.Facts(id) }

// Backup checks one backup. An error means that it could not be checked. It
// returns as soon as ctx ends, which reading a file or a pipe does not; what it
// leaves open has no name on disk.
func Backup(ctx context.Context, source *catalog.Source, options Options) (*report.Report, error) {
	var result *report.Report
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = examine(ctx, source, options)
		done <- err
	}()
	select {
	case err := <-done:
		// What an interrupt cut short must not pass for "not checked".
		return result, cmp.Or(ctx.Err(), err)
	case <-ctx.Done():
	}
	// Time for a kopia that has been killed to be cleaned up after.
	select {
	case <-done:
	case <-time.After(time.Second):
	}
	return nil, ctx.Err()
}

func examine(ctx context.Context, source *catalog.Source, options Options) (*report.Report, error) {
	b := &backup{Options: options, source: source}
	result := &report.Report{}
	if b.checkStatus() {
		if err := b.load(ctx, false); err != nil {
			return nil, err
		}
		var err error
		if result.Clusters, err = b.judgeSelected(ctx); err != nil {
			return nil, err
		}
	}
	result.Backup, result.Findings = b.describe(), b.findings
	result.Conclude(options.Now)
	return result, nil
}

func (b *backup) describe() *report.Backup {
	if b.inv == nil {
		return b.source.Describe(0)
	}
	return b.source.Describe(b.inv.Objects)
}

// load reads the objects. contents is as for catalog's Open.
func (b *backup) load(ctx context.Context, contents bool) (err error) {
	if b.inv, err = b.source.Open(ctx, contents || b.Target != nil); err != nil {
		return err
	}
	listed := b.inv.Listed(b.source.Name())
	chosen := hosted.Choose(listed, scope.NewRestore(&velerov1.Restore{}, b.source.Backup))
	for _, cluster := range listed {
		id := cluster.ID
		controlPlane := hypershift.ControlPlaneNamespace(id.Namespace, id.Name)
		b.members = append(b.members, &member{id: id, controlPlane: controlPlane, neighbour: !chosen[id]})
	}
	b.checkArchive()
	b.checkDescription(ctx)
	return nil
}

func (b *backup) judgeSelected(ctx context.Context) ([]report.Cluster, error) {
	var selected []*member
	var own []string
	for _, m := range b.members {
		if b.selects(m.id) {
			selected = append(selected, m)
			if !m.neighbour {
				own = append(own, nameOf(m.id).String())
			}
		}
	}
	if len(own) == 0 {
		b.noteNoCluster(len(selected) > 0)
	}
	if b.Snapshot != nil && len(own) > 1 {
		return nil, errors.New("the backup holds several hosted clusters; say with --hosted-cluster whose snapshot this is")
	}
	if b.Keep != nil && len(own) > 1 {
		return nil, errors.New("the backup holds several hosted clusters; choose one with --hosted-cluster: " + report.Some(own))
	}
	preview, err := newTarget(ctx, b)
	if err != nil {
		return nil, err
	}
	var results []report.Cluster
	for _, m := range selected {
		s, err := b.judge(ctx, m)
		if err == nil {
			err = preview.check(ctx, s)
		}
		if err != nil {
			return nil, err
		}
		results = append(results, s.conclude())
	}
	return results, nil
}

func (b *backup) noteNoCluster(isNeighbour bool) {
	message := strings.TrimSpace("holds no hosted cluster " + b.Only)
	remedy := "use a backup that includes the HostedCluster's namespace and, " +
		"if it names any control-plane namespace, this cluster's"
	var names []string
	var known []types.NamespacedName
	for _, m := range b.members {
		names, known = append(names, nameOf(m.id).String()), append(known, nameOf(m.id))
	}
	switch {
	case isNeighbour:
		message += ", other than as a neighbour"
	case len(names) > 0:
		message += ", only " + report.Some(names)
		if _, err := hypershift.Resolve(b.Only, known); err != nil {
			remedy = "check the name (" + err.Error() + "), or " + remedy
		}
	}
	b.note(report.NoHostedCluster, message, remedy)
}

func (b *backup) judge(ctx context.Context, m *member) (*subject, error) {
	s := &subject{member: m, backup: b, result: report.Cluster{Namespace: m.id.Namespace, Name: m.id.Name}}
	if m.neighbour {
		s.add(report.Neighbour, m.id,
			"is here only because it shares a namespace with the clusters that the backup is for; a restore leaves it alone",
			"to restore it, use a backup that includes namespace "+m.controlPlane)
		return s, nil
	}
	if s.View = b.inv.View(m.id, b.source.Name()); !s.Exists() {
		s.result.Looked(report.AreaObjects, "")
		s.unreadable(m.id)
		return s, nil
	}
	if b.Into == nil {
		s.checkObjects()
		s.checkNodeDisks(ctx)
		s.checkEtcd(ctx)
		s.checkContent()
		s.checkRisks()
	} else {
		s.checkEtcd(ctx)
	}
	s.checkFiles(ctx)
	s.summary = Summary{Method: s.Method(), Pools: len(s.Pools), Nodes: len(s.List(hypershift.Machines))}
	if s.stored != nil {
		s.summary.EtcdBytes = s.stored.Size
	}
	if b.Deep {
		if err := s.checkSnapshot(ctx); err != nil {
			return nil, fmt.Errorf("reading the etcd snapshot of %s: %w", s.Cluster.Key(), err)
		}
	}
	if b.Graph {
		s.result.Graph = s.tree()
	}
	return s, nil
}

func (s *subject) conclude() report.Cluster {
	if s.neighbour {
		s.result.Conclude(report.OnlyNeighbour, report.OnlyNeighbour)
	} else {
		s.result.Conclude(report.Restorable, report.NotRestorable)
	}
	return s.result
}
