package recovery

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/undelete"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// findData opens the data that has what is asked for, and has u.work read that.
func (u *Undeleter) findData(ctx context.Context, c *Cluster, is *hosted.View) (err error) {
	// Each second counts for etcd's history, so that goes before all else.
	if u.FromLive && u.data.Database == nil {
		if err := u.takeSnapshot(ctx, is.Cluster); err != nil {
			return fmt.Errorf("taking a snapshot of the etcd of %s: %w", c.key(), err)
		}
	}
	if u.Guest == nil {
		if u.Guest, err = guest.Connect(ctx, u.Client, is.ControlPlane); err != nil {
			return fmt.Errorf("reaching the guest of %s: %w; or give --guest-kubeconfig", c.key(), err)
		}
	}
	if err := u.checkGuest(ctx, c, is.Cluster); err != nil || c.hasErrors() {
		return err
	}
	u.work = &undelete.Work{Pace: u.Pace, Guest: u.Guest, Request: u.Request}
	if u.data.Database == nil {
		return u.findBackup(ctx, c, is)
	}
	lacking, err := u.compare(ctx)
	if len(lacking) > 0 && !u.List {
		c.add(report.UndeleteRefused,
			"has no deletion of "+report.Some(lacking)+" in its etcd's history, which goes back five to ten minutes",
			"check the names; or leave out --from-live, to use a backup")
	}
	return err
}

// compare makes the list or the plan from u.data. It names whatever is asked for and not there.
func (u *Undeleter) compare(ctx context.Context) (lacking []string, err error) {
	if u.List {
		return u.work.List(ctx, u.data)
	}
	if lacking, err = u.work.Choose(u.data); err != nil || len(lacking) > 0 {
		return lacking, err
	}
	return nil, u.work.Plan(ctx)
}

var clusterVersion = ordering.NewID(schema.GroupResource{Group: "config.openshift.io", Resource: "clusterversions"},
	"", "version")

// checkGuest keeps one cluster's Secrets from being written into another, as by a wrong --guest-kubeconfig.
func (u *Undeleter) checkGuest(ctx context.Context, c *Cluster, cluster hypershift.Cluster) error {
	version, err := u.Guest.Find(ctx, clusterVersion)
	if err != nil {
		return fmt.Errorf("the guest: %w", err)
	}
	own, answered := hosted.IdentityOf(cluster.Unstructured).ClusterID, "none"
	if version != nil {
		answered = hosted.IdentityOf(version).ClusterID
	}
	if own != "" && answered != own {
		c.add(report.GuestIsAnotherCluster,
			"has the ID "+own+", but the ID in the ClusterVersion of the API server that answers is "+answered,
			"check --guest-kubeconfig")
	}
	return nil
}

func (u *Undeleter) takeSnapshot(ctx context.Context, cluster hypershift.Cluster) (err error) {
	if !cluster.EtcdManaged() || cluster.EtcdSharded() {
		return errors.New("it is unmanaged, or has shards")
	}
	u.Say("taking a snapshot of etcd")
	keys, err := live.AESKeys(ctx, u.Client, cluster)
	if err != nil {
		return err
	}
	database, err := snapshot.OpenSaved(func(file *os.File) error {
		_, err := etcd.Save(ctx, u.Client, cluster.ControlPlane(), file)
		return err
	}, nil)
	u.data = undelete.Data{Database: database, EncryptionKeys: keys, OnlyDeleted: true}
	return err
}

// findBackup goes back from the newest until one has all that is asked for.
func (u *Undeleter) findBackup(ctx context.Context, c *Cluster, is *hosted.View) error {
	if is.Cluster.EtcdSharded() {
		c.add(report.UndeleteRefused, "has etcd shards, whose objects a backup's main etcd lacks",
			"restore the whole cluster from a backup of its volumes")
		return nil
	}
	hasEtcd := func(was *hosted.View) (report.Findings, bool) {
		return nil, was.HasControlPlane() && was.Method() != hypershift.NoEtcd
	}
	// There may be hundreds to go through, and the second plan reads none.
	u.Velero.KeepOpened = false
	var passed, lacked []string
	message, before := "has no backup of its own with etcd's data", u.Before
	for more := true; more && u.data.Database == nil; more = u.Backup == "" {
		choice, err := u.chooseOwnBackup(ctx, c, is, u.Backup, before, hasEtcd)
		if err != nil || c.hasErrors() {
			return err
		}
		if choice.Backup == nil {
			break
		}
		lacking, err := u.tryBackup(ctx, c, choice)
		if err != nil || c.hasErrors() {
			return err
		}
		if len(lacking) > 0 {
			u.Say("backup " + choice.Backup.Name + " lacks " + report.Some(lacking))
			passed, lacked = append(passed, choice.Backup.Name), lacking
			message = "has no backup with " + report.Some(lacking) + ", back to " + choice.Backup.Name
		}
		u.from, before = choice.Result.Backup, catalog.Started(choice.Backup).Add(-time.Nanosecond)
	}
	if len(passed) > 0 {
		c.Findings.Add(report.BackupPassedOver, "backup "+report.Some(passed), "lacks "+report.Some(lacked),
			"nothing, if it is from after the deletion")
	}
	if u.skipped = c.Findings; u.data.Database == nil {
		c.add(report.UndeleteRefused, message, "check the names, with --list")
	}
	return nil
}

// tryBackup leaves u.data open if the backup will do.
func (u *Undeleter) tryBackup(ctx context.Context, c *Cluster, choice check.Choice) (lacking []string, err error) {
	source := u.Velero.Source(choice.Backup)
	u.Say("reading the etcd data of " + source.String())
	result, err := check.Backup(ctx, source, check.Options{
		Now: time.Now(), Only: c.key().String(), Deep: true, OnlyHere: true,
		Keep: func(data *check.Data) {
			u.data = undelete.Data{Database: data.Database, EncryptionKeys: data.EncryptionKeys}
		},
	})
	if err != nil {
		return nil, err
	}
	for _, fault := range result.AllFindings().Errors() {
		// What could not be read is no reason to use older data.
		if fault.Code == report.GuestIsAnotherCluster ||
			u.data.Database == nil && (check.IsDoubt(fault) || u.Backup != "") {
			c.Findings = append(c.Findings, fault)
		}
	}
	if u.data.Database == nil {
		c.Findings.Add(report.BackupNotRestorable, source.String(), "has no etcd data that can be read",
			"run `"+report.Program()+" check --deep "+source.Name()+"`")
	}
	if u.data.Database == nil || c.hasErrors() {
		return nil, nil
	}
	// A backup from after a part of a namespace was deleted still has the namespace.
	if lacking, err = u.compare(ctx); err == nil && len(lacking) == 0 && !u.List && u.Backup == "" && u.work.MayBeTooNew() {
		lacking = []string{"any such object that the guest has lost"}
	}
	if len(lacking) > 0 {
		u.Close()
	}
	return lacking, err
}
