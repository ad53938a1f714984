package rollback

import (
	"bytes"
	"context"
	"fmt"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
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
	// Before is the Request's.
	Before time.Time
	job.Pace

	// checked spares the second plan a second download of the snapshot.
	checked kube.Memo[string, etcdData]
}

// Sign implements Backups.
func (v *VeleroBackups) Sign(ctx context.Context, of report.Backup, key string) (access fill.Access, err error) {
	backup, err := kube.Get[velerov1.Backup](ctx, v.Client, of.Namespace, of.Name)
	if err != nil {
		return access, err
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
		message := "has no restorable backup"
		if !v.Before.IsZero() {
			message += " from before " + v.Before.UTC().Format(time.RFC3339)
		}
		s.Findings.On(report.NoRestorableBackup, id, message, "name one with --backup: a rollback needs only its etcd")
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
		s.Findings.Add(report.NoHostedCluster, source.String(), "holds no hosted cluster "+cluster.Key(),
			"use another backup")
		return s, nil
	}
	taken := check.Taken{Backup: backup, Cluster: was.Cluster.Unstructured}
	s.DataTime, s.Findings = taken.DataTime(), append(s.Findings, taken.OfAnotherCopy(cluster.Unstructured)...)
	for _, machine := range was.List(hypershift.Machines) {
		s.Machines = append(s.Machines, machine.Name)
	}
	is, err := live.Read(ctx, v.Client, id)
	if err != nil {
		return s, err
	}
	for _, other := range hosted.OtherCluster(was, is.View) {
		s.Findings.On(other.Code, id, other.Message, "use a backup of this cluster")
	}
	c := comparison{id: id, was: was.Cluster, is: cluster, findings: &s.Findings}
	if c.judgeReleases(); s.Findings.HasErrors() {
		return s, nil
	}
	if c.keys, err = live.AESKeys(ctx, v.Client, cluster); err != nil {
		return s, err
	}
	if _, err := hypershift.RecordOf(was.Cluster, backup.Name); err != nil {
		return s, fmt.Errorf("%s: HostedCluster %s: %w", source, cluster.Key(), err)
	}
	if s.Method = Snapshot; !was.Method().TakesSnapshot() {
		s.Method = Volumes
		volumes, err := source.Volumes(ctx)
		if err != nil {
			return s, fmt.Errorf("reading which volumes %s has: %w", source, err)
		}
		if c.judgeVolumes(volumes, was.AESKeys()); s.Findings.HasErrors() {
			return s, nil
		}
	}
	options := restoringHere()
	options.Only, options.Into, options.Keys, options.Deep = cluster.Key(), is.View, c.keys, s.Method == Snapshot
	data, err := v.checked.Get(backup.Name+digestOf(bytes.Join(c.keys, nil)), func() (etcdData, error) {
		return v.checkData(ctx, source, options)
	})
	s.Snapshot, s.Revision, s.WithoutNode, s.Findings = data.snapshot, data.revision, data.withoutNode, append(s.Findings,
		data.findings...)
	return s, err
}

func restoringHere() check.Options {
	return check.Options{Now: time.Now(), VeleroLooksToo: true, OnlyHere: true}
}

func (v *VeleroBackups) newest(ctx context.Context, cluster hypershift.Cluster) (*velerov1.Backup, report.Findings, error) {
	v.Say("looking for the newest restorable backup")
	survey := check.Survey{
		Options: restoringHere(), Client: v.Client, Velero: v.Velero, Names: []string{cluster.Key()}, Before: v.Before,
	}
	choices, unreadable, err := survey.Choose(ctx)
	if err != nil {
		return nil, nil, err
	}
	return choices[0].Backup, append(unreadable, choices[0].PassedOver...), nil
}

// etcdData is what check says of a backup's etcd.
type etcdData struct {
	snapshot    fill.Snapshot
	revision    int64
	withoutNode []string
	findings    report.Findings
}

// checkData reads all of a snapshot, so that a bad one is found while the cluster still runs.
func (v *VeleroBackups) checkData(
	ctx context.Context, source *catalog.Source, options check.Options,
) (found etcdData, err error) {
	options.Keep = func(data *check.Data) {
		defer data.Close()
		if data.Stored != nil { // the members get the very file that was judged
			found.snapshot, found.revision = fill.Snapshot{Key: data.Stored.Key, Size: data.Stored.Size,
				SHA256: data.SHA256}, data.Revision
		}
	}
	v.Say("checking its etcd data")
	result, err := check.Backup(ctx, source, options)
	if err != nil {
		return etcdData{}, err
	}
	for _, finding := range result.AllFindings() {
		switch {
		case check.IsDoubt(finding):
			return etcdData{}, fmt.Errorf("%s: %s", source, finding)
		case finding.Code == report.MachineWithoutNode:
			found.withoutNode = append(found.withoutNode, finding.ID.Name)
		case finding.Code == report.EtcdSnapshotShared:
			finding.Remedy = "use a backup of this cluster alone"
			fallthrough
		case finding.Severity == report.Error, finding.Code == report.EtcdAlarm,
			finding.Code == report.EncryptionNotChecked:
			found.findings = append(found.findings, finding)
		}
	}
	if options.Deep && found.snapshot.Key == "" && !found.findings.HasErrors() {
		return found, fmt.Errorf("%s has no etcd snapshot of %s that could be read; use another backup", source,
			options.Only)
	}
	return found, nil
}
