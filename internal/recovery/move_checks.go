package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// check finds what speaks against a move, while that costs no downtime.
func (m *Mover) check(ctx context.Context, c *Cluster, mark *fence.Mark) error {
	sourceID, err := job.SiteID(ctx, m.Source.Client)
	if err != nil {
		return err
	}
	if m.targetID, err = job.SiteID(ctx, m.Target.Client); err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	handedOver := mark != nil && mark.Move.HandedOver
	switch {
	case m.targetID == sourceID:
		c.add(report.TargetIsSource, "is on "+m.TargetName+" already: both sides have one kube-system namespace",
			"check --context and --to-context")
		return nil
	case handedOver && mark.Move.Target != m.targetID:
		c.add(report.OtherWorkUnderWay, "was handed over to "+mark.Move.TargetName+", and this copy may be out of date",
			"finish that move, and then move it on from there")
		return nil
	}
	// After the handover, the restore's own plan judges what is left to do.
	if err := m.checkLaterCopies(ctx, c, mark, sourceID); err != nil || handedOver {
		return err
	}
	c.refuseIfBroken(mark)
	source, err := live.Read(ctx, m.Source.Client, m.Cluster)
	if err != nil {
		return err
	}
	pods, err := m.Source.Client.All(ctx, hypershift.Pods, c.controlPlane())
	if err != nil {
		return err
	}
	if c.checkSource(source.View, pods); !source.Exists() {
		return nil
	}
	if err := m.checkStorage(ctx, c); err != nil {
		return err
	}
	if err := m.checkTarget(ctx, c, source.View); err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	return nil
}

// checkLaterCopies refuses a stopped cluster that has been backed up elsewhere since.
func (m *Mover) checkLaterCopies(ctx context.Context, c *Cluster, mark *fence.Mark, sourceID string) error {
	if mark == nil || mark.Stopped.IsZero() {
		return nil
	}
	survey := m.Source.backupsOf(c, check.AnyBackup)
	survey.After = mark.Stopped
	choices, _, err := survey.Choose(ctx)
	if err != nil {
		return err
	}
	last, unsure := choices[0].Newest, choices[0].Unsure
	if errors.Is(unsure, catalog.ErrNoAccess) {
		return unsure
	} else if unsure != nil { // no refusal: the cluster is down, and a damaged backup will never be read
		c.add(report.BackupUnreadable,
			fmt.Sprintf("may have run elsewhere since it was fenced here: a later backup cannot be read (%v)", unsure),
			"see that no other copy has run before you go on")
	}
	switch {
	case last.Backup == nil, !last.DataTime().After(mark.Stopped), sourceOf(last) == sourceID:
	case mark.Move.HandedOver && sourceOf(last) == m.targetID && mayRun(last, m.targetID) == "":
	default:
		c.add(report.SourceMayRun, "has run on another management cluster since it was fenced here, as backup "+
			last.Backup.Name+" shows, so this copy is out of date",
			"move it from where it ran last, and remove this copy "+report.HowToRemove())
	}
	return nil
}

// checkTarget asks now what the restore's plan would ask only after the fence.
func (m *Mover) checkTarget(ctx context.Context, c *Cluster, source *hosted.View) error {
	remove := "if that is left from an earlier move, remove it " + report.HowToRemove() +
		"; a plain delete can destroy the machines"
	there, err := live.ReadPlane(ctx, m.Target.Client, c.controlPlane())
	if err != nil {
		return err
	}
	if there.Exists() && there.ID == m.Cluster {
		c.add(report.ClusterExists, "exists on "+m.TargetName+" too", remove)
		return nil
	}
	claims, err := m.Target.Client.AllMetadata(ctx, hypershift.PersistentVolumeClaims, c.controlPlane())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(claims, isEtcdClaim) {
		c.add(report.ClusterExists, "has etcd volumes on "+m.TargetName+" already, in namespace "+c.controlPlane(), remove)
	}
	needs, err := check.Needs(ctx, m.Target.Client, m.targetVelero, source)
	if err != nil {
		return err
	}
	inTheWay, err := check.InTheWay(ctx, m.Target.Client, source)
	c.Findings = slices.Concat(c.Findings, needs, inTheWay, hosted.Refusals(source, there.View))
	return err
}

func isEtcdClaim(claim *unstructured.Unstructured) bool {
	return hypershift.IsEtcdClaim(claim.GetName())
}

func (c *Cluster) checkSource(v *hosted.View, pods []*unstructured.Unstructured) {
	switch {
	case !v.Exists() || isDeleting(v.Cluster.Unstructured):
		c.add(report.ClusterCannotMove,
			"is being deleted, so no backup would hold it",
			"run "+c.command("fence", "")+" to save what is left of its machines, and restore it from an earlier backup")
		return
	case v.Held:
		c.add(report.ClusterCannotMove, "is held by a restore", "finish that first: see "+c.command("verify", ""))
		return
	}
	c.Findings = append(c.Findings, v.Whole().Errors()...)
	if hosted.RunsNodeVMs(v.Cluster) {
		c.add(report.ClusterCannotMove,
			"has KubeVirt nodes that are VMs on the source itself, so they and the guest's disks cannot follow",
			"make a new cluster on the target, and move the applications")
	}
	for _, address := range v.Addresses() {
		c.add(report.ClusterCannotMove, address.Message,
			"if you can make that address lead to the target, move it by hand: "+c.command("fence", "--keep-etcd")+
				", back it up, and restore it there")
	}
	for _, pool := range v.Pools {
		if how := v.Rollout(pool); how != "" {
			c.Findings.On(report.ClusterCannotMove, v.PoolID(pool.GetName()),
				"is in mid-rollout ("+how+"), and nodes that are joining would lose their control plane",
				"wait until the rollout has ended")
		}
	}
	// A fence may have stopped etcd, which the move then starts for the backup.
	if !v.Fenced && v.Cluster.EtcdManaged() && !hasQuorum(v.Cluster, pods) {
		c.add(report.ClusterCannotMove, "has no etcd quorum, so a final backup would not be sound",
			"repair etcd, or run "+c.command("fence", "")+" and restore an earlier backup on the target")
	}
}

func hasQuorum(cluster hypershift.Cluster, pods []*unstructured.Unstructured) bool {
	return hypershift.ReadyEtcdPods(pods) >= cluster.EtcdQuorum()
}

// checkStorage also chooses the final backup's location and method.
func (m *Mover) checkStorage(ctx context.Context, c *Cluster) error {
	source, err := m.Source.readStorage(ctx)
	if err != nil {
		return err
	}
	target, err := m.Target.readStorage(ctx)
	if err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	var findings report.Findings
	if m.location, findings = sharedLocation(source, target, m.Location); m.location == nil {
		c.Findings = append(c.Findings, findings...)
		return nil
	}
	theirs := &velerov1.Backup{} // the final one, as the target will have it
	for _, location := range target.locations {
		if folderOf(&location) == folderOf(m.location) {
			m.targetVelero, theirs.Spec.StorageLocation = location.Namespace, location.Name
		}
	}
	theirs.Namespace = m.targetVelero
	c.Findings = slices.Concat(c.Findings, m.Target.checkVelero(ctx, theirs, " on "+m.TargetName),
		check.Plugins(ctx, m.Source.Velero, m.location.Namespace, " on the source"))
	takesSnapshots := protect.TakesSnapshots(m.cluster, m.location)
	switch {
	case !m.cluster.EtcdManaged():
		m.Method = hypershift.NoEtcd
	case m.Method == "" && takesSnapshots:
		m.Method = hypershift.DirectSnapshot
	case m.Method == "":
		m.Method = hypershift.VolumeSnapshot
	case m.Method.TakesSnapshot() && !takesSnapshots:
		c.add(report.ClusterCannotMove,
			fmt.Sprintf("cannot be backed up by %s, which needs S3 or Azure Blob and an etcd without shards", m.Method),
			"leave out --etcd-backup-method")
	}
	return nil
}
