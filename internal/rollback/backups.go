package rollback

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// urlLife can be short, since a URL is signed again for as long as it is needed.
const urlLife = time.Hour

// Backups is where a rollback's data comes from.
type Backups interface {
	// Examine judges a backup for a live cluster: with no name, its newest restorable one.
	Examine(ctx context.Context, name string, cluster hypershift.Cluster) (Source, error)
	Sign(ctx context.Context, backup report.Backup, key string) (fill.Access, error)
}

// Source is a backup as a rollback sees it. An error among its Findings refuses it.
type Source struct {
	Backup   *report.Backup
	DataTime time.Time
	Method   Method
	// Snapshot and Revision are for that method.
	Snapshot fill.Snapshot
	Revision int64
	// Machines are the backup's. WithoutNode are live ones that its etcd is known to lack.
	Machines, WithoutNode []string
	Findings              report.Findings
}

// VeleroBackups is the Backups that Velero has.
type VeleroBackups struct {
	Client *kube.Client
	Velero *catalog.Velero
	job.Pace

	// inspected spares the second plan a second download of the snapshot.
	inspected kube.Memo[string, snapshot.Contents]
}

// Sign implements Backups.
func (v *VeleroBackups) Sign(ctx context.Context, of report.Backup, key string) (access fill.Access, err error) {
	backup := &velerov1.Backup{}
	if err := v.Client.Get(ctx, client.ObjectKey{Namespace: of.Namespace, Name: of.Name}, backup); err != nil {
		return access, fmt.Errorf("reading Backup %s/%s: %w", of.Namespace, of.Name, err)
	}
	err = v.Velero.Source(backup).AskStore(ctx, func(ctx context.Context, location *objectstore.Location) (err error) {
		access, err = fill.SignerFor(location, urlLife)(ctx, key)
		return err
	})
	return access, err
}

// Examine implements Backups.
func (v *VeleroBackups) Examine(ctx context.Context, name string, cluster hypershift.Cluster) (s Source, err error) {
	id := ordering.IDOf(cluster.Unstructured)
	var backup *velerov1.Backup
	if name != "" {
		backup, err = v.Velero.Find(ctx, name)
	} else if backup, s.Findings, err = v.newest(ctx, cluster); err == nil && backup == nil {
		s.Findings.On(report.NoRestorableBackup, id, "has no restorable backup", "name one with --backup: a rollback needs only its etcd")
	}
	if backup == nil {
		return s, err
	}
	source := v.Velero.Source(backup)
	s.Backup = source.Describe(0)
	if !phase.CanBeRestored(backup.Status.Phase) {
		s.Findings.Add(report.BackupUnusable, source.String(), "is "+s.Backup.Phase, "use another backup")
		return s, nil
	}
	v.Say("reading " + source.String())
	inventory, err := source.Open(ctx, false)
	if err != nil {
		return s, err
	}
	s.Backup = source.Describe(inventory.Objects)
	was := inventory.View(id, backup.Name)
	if !was.Exists() {
		s.Findings.Add(report.NoHostedCluster, source.String(), "holds no hosted cluster "+cluster.Key(), "use another backup")
		return s, nil
	}
	s.DataTime = fence.DataTime(was.Cluster, s.Backup.Started)
	for _, machine := range was.List(hypershift.Machines) {
		s.Machines = append(s.Machines, machine.Name)
	}
	is, err := live.Read(ctx, v.Client, id)
	if err != nil {
		return s, err
	}
	for _, other := range hosted.OtherCluster(was, is.View) {
		s.Findings.On(other.Code, id, other.Message, ownBackup)
	}
	if check.OfAnotherCopy(cluster.Unstructured, was.Cluster.Unstructured, s.Backup.Started) {
		s.Findings.Add(report.AnotherCopyRuns, source.String(), check.AnotherCopyMessage, check.AnotherCopyRemedy)
	}
	c := comparison{id: id, was: was.Cluster, is: cluster, live: is.View, findings: &s.Findings}
	if c.judgeClusters(); s.Findings.Count(report.Error) > 0 {
		return s, nil
	}
	if c.keys, err = liveKeys(ctx, v.Client, cluster); err != nil {
		return s, err
	}
	record, err := hypershift.RecordOf(was.Cluster, backup.Name)
	if err != nil {
		return s, fmt.Errorf("%s: HostedCluster %s: %w", source, cluster.Key(), err)
	}
	if record != nil && record.Method.TakesSnapshot() {
		s.Method = Snapshot
		facts := fill.Facts{Cluster: was.Cluster, Record: record, Owner: scope.OfBackup(backup).FirstControlPlane()}
		facts.ReadArchive(inventory)
		facts.HasTemplate = true // the live StatefulSet is
		err = v.examineSnapshot(ctx, &s, source, c, facts)
		return s, err
	}
	s.Method = Volumes
	volumes, err := source.Volumes(ctx)
	if err != nil {
		return s, fmt.Errorf("reading which volumes %s has: %w", source, err)
	}
	var oldKeys [][]byte
	for _, key := range was.EncryptionKeys() {
		oldKeys = append(oldKeys, keyIn(was.Object(key)))
	}
	if c.judgeVolumes(volumes, oldKeys); s.Findings.Count(report.Error) > 0 {
		return s, nil
	}
	lost, err := lostVolumes(ctx, source, cluster)
	s.Findings = append(s.Findings, lost...)
	return s, err
}

// lostVolumes returns what check has against a backup's etcd data.
func lostVolumes(ctx context.Context, source *catalog.Source, cluster hypershift.Cluster) (lost report.Findings, err error) {
	checked, err := check.Backup(ctx, source, check.Options{Now: time.Now(), Only: cluster.Key()})
	if err != nil {
		return nil, err
	}
	for _, c := range checked.Clusters {
		for _, finding := range c.Findings.Errors() {
			// The live StatefulSet is the template.
			if _, area := finding.Code.Class(); (area == report.AreaEtcd || area == report.AreaSnapshot) && finding.Code != fill.NoTemplate.Code {
				lost = append(lost, finding)
			}
		}
	}
	return lost, nil
}

func (v *VeleroBackups) newest(ctx context.Context, cluster hypershift.Cluster) (*velerov1.Backup, report.Findings, error) {
	v.Say("looking for the newest restorable backup")
	survey := check.Survey{Options: check.Options{Now: time.Now()}, Client: v.Client, Velero: v.Velero, Names: []string{cluster.Key()}}
	choices, unreadable, err := survey.Choose(ctx)
	if err != nil {
		return nil, nil, err
	}
	return choices[0].Backup, append(unreadable, choices[0].PassedOver...), nil
}

// examineSnapshot reads it all, so that a bad one is found while the cluster still runs.
func (v *VeleroBackups) examineSnapshot(ctx context.Context, s *Source, source *catalog.Source, c comparison, facts fill.Facts) (err error) {
	record := facts.Record
	if record.SnapshotURL != "" {
		err = source.AskStore(ctx, func(ctx context.Context, location *objectstore.Location) (err error) {
			facts.Stored, err = fill.Look(ctx, location, record, urlLife)
			return err
		})
	}
	if err != nil {
		return err
	}
	if refusal := fill.Decide(facts).Refusal; refusal != nil {
		if refusal.Code == report.EtcdSnapshotShared {
			refusal.Remedy = "use a backup of this cluster alone"
		}
		s.Findings.On(refusal.Code, c.id, refusal.Message, refusal.Remedy)
		return nil
	}
	contents, err := v.inspected.Get(record.SnapshotURL+digestOf(bytes.Join(c.keys, nil)), func() (snapshot.Contents, error) {
		v.Say("reading its etcd snapshot")
		file, err := source.OpenSnapshot(ctx, record.SnapshotURL)
		if err != nil {
			return snapshot.Contents{}, err
		}
		defer file.Close()
		return snapshot.Inspect(file, c.keys)
	})
	if errors.Is(err, snapshot.ErrDamaged) {
		s.Findings.On(report.SnapshotDamaged, c.id, "its etcd snapshot is damaged: "+err.Error(), "use another backup")
		return nil
	} else if err != nil {
		return fmt.Errorf("reading the etcd snapshot of %s: %w", source, err)
	}
	c.judgeSnapshot(contents, facts.Stored.SHA256)
	s.WithoutNode = c.judgeGuest(contents.Guest)
	// The members get the very file that was judged.
	s.Snapshot, s.Revision = fill.Snapshot{Key: facts.Stored.Key, Size: facts.Stored.Size, SHA256: contents.SHA256}, contents.Revision
	return nil
}
