package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
)

// proveOther refuses unless the same cluster is healthy elsewhere, and can do without this copy's data.
func (r *Retirer) proveOther(ctx context.Context, c *Cluster, is *hosted.View) error {
	here, err := job.SiteID(ctx, r.Here.Client)
	if err != nil {
		return err
	}
	if err := r.judgeOther(ctx, c, is, here); err != nil {
		return fmt.Errorf("%s: %w", r.OtherName, err)
	}
	return nil
}

func (r *Retirer) judgeOther(ctx context.Context, c *Cluster, is *hosted.View, here string) error {
	refuse := func(message, remedy string) error {
		c.add(report.RetireRefused, message, remedy)
		return nil
	}
	there, err := job.SiteID(ctx, r.Other.Client)
	if err != nil {
		return err
	}
	if there == here {
		c.add(report.TargetIsSource, "has no other copy on "+r.OtherName+": both sides have one kube-system namespace",
			"check --context and --to-context")
		return nil
	}
	other, err := live.Read(ctx, r.Other.Client, r.Cluster)
	if err != nil {
		return err
	}
	if !other.Exists() {
		return refuse("does not exist on "+r.OtherName, "check --to-context; if no other copy is to run, give --abandon")
	}
	if differences := hosted.OtherCluster(is, other.View); len(differences) > 0 {
		return refuse("is another cluster on "+r.OtherName+", with other IDs or keys", "check --to-context")
	}

	verifier := verify.Verifier{Client: r.Other.Client, Velero: r.Other.Velero, Cluster: r.Cluster, HasLivedOn: true}
	health, err := verifier.Once(ctx)
	if err != nil {
		return err
	}
	if !health.OK {
		return refuse("is not healthy on "+r.OtherName+": "+verify.Failing(health.Clusters[0]),
			"run "+c.command("verify", "")+" there")
	}

	survey := r.Other.backupsOf(c, nil)
	survey.VeleroLooksToo = false // no restore follows, to find what this could not
	choices, _, err := survey.Choose(ctx)
	if err != nil {
		return err
	}
	switch own := choices[0]; {
	case own.Backup == nil || own.View.Cluster.GetUID() != other.Cluster.GetUID():
		return refuse("has no restorable backup that was taken on "+r.OtherName, "run "+c.command("backup", "")+" there")
	case own.Result.Findings.HasErrors():
		return refuse("has backup "+own.Backup.Name+" on "+r.OtherName+", which is not proved restorable: "+
			own.Result.Findings.Errors()[0].String(),
			"run `"+report.Program()+" check "+own.Backup.Name+"` there")
	default:
		c.Plan = []string{fmt.Sprintf("Rely on the copy on %s, which is healthy, and has the restorable backup %s.",
			r.OtherName, own.Backup.Name)}
	}
	return nil
}

// noteLoss says what is lost with a copy that no other stands in for.
func (r *Retirer) noteLoss(ctx context.Context, c *Cluster, is *hosted.View) error {
	choices, _, err := r.Here.backupsOf(c, nil).Choose(ctx)
	if err != nil && !errors.Is(err, hypershift.ErrUnknownCluster) {
		return err
	}
	lost := "has no restorable backup here. Unless another copy runs, the cluster is lost for good, " +
		"and its instances run on unmanaged"
	wayBack := "no backup to go back to"
	if err == nil && choices[0].Backup != nil {
		taken := choices[0].Result.Backup
		lost = fmt.Sprintf("loses all that this copy has written since %s, the time of backup %s. "+
			"Its instances run on unmanaged until it is restored",
			taken.AsOf().UTC().Format(time.RFC3339), taken.Name)
		wayBack = "a way back by backup " + taken.Name
	}
	c.terms = append(c.terms, wayBack)
	if losesNodes(is) {
		lost += ". Its nodes are VMs in the control-plane namespace, so they and the guest's disks are deleted too"
	}
	c.add(report.CopyAbandoned, lost,
		"if the cluster runs elsewhere, give --to-context in place of --abandon, which proves that")
	return nil
}
