package recovery

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// Run creates the plan's Restores.
func (r *Restorer) Run(ctx context.Context, plan *Result) error {
	for _, c := range plan.Pending() {
		// The plan's findings have been shown, and were about the backup.
		c.Checks, c.Findings = nil, nil
		// With no namespace to hold a lock, another run may just have created it, under the same name.
		if err := r.Await(ctx, r.Client, c.restore, job.Exists); err != nil {
			c.fail(ctx, "creating its Restore", err)
			c.Conclude(Failed, Failed)
		}
	}
	return nil
}

// Follow follows each Restore on its own, and puts the outcomes in the plan. Velero
// restores one cluster's objects at a time, but takes the next while the last waits
// for its volumes or its nodes.
func (r *Restorer) Follow(ctx context.Context, plan *Result) {
	var following sync.WaitGroup
	var shared kube.Once[protection]
	for _, c := range plan.Pending() {
		f := &follower{Restorer: r, Cluster: c, pace: r.About(c.key().String()), protection: &shared, livedOn: r.Pool != ""}
		following.Go(func() { f.follow(ctx) })
	}
	following.Wait()
	plan.conclude()
}

// follower follows one cluster's Restore.
type follower struct {
	*Restorer
	*Cluster
	pace       job.Pace
	protection *kube.Once[protection]
	// live is the HostedCluster as it was last seen.
	live hypershift.Cluster
	// released says that the cluster was seen with no hold on it.
	released bool
	// livedOn says that the cluster has been running, and only a part of it has come back.
	livedOn bool
	// once says not to wait for it to be healthy.
	once bool
}

func (f *follower) follow(ctx context.Context) {
	err := f.pace.Await(ctx, f.Client, f.restore, f.look)
	if err != nil {
		f.fail(ctx, "following Restore "+f.restore.Name, err)
	}
	if hasErrors(f.restore) {
		f.explainFailure(ctx)
	}
	if f.released && !f.livedOn {
		f.checkProtection(ctx)
	}
	switch {
	case !f.released:
		if !f.hasErrors() {
			f.add(report.RestoreFailed,
				"is missing or still held, although Restore "+f.restore.Name+" is "+string(f.restore.Status.Phase),
				"see that this Velero has the plugin, and read `velero restore logs "+f.restore.Name+"`")
		}
		f.Conclude(Failed, Failed)
	case f.NoWait:
		f.Conclude(Released, Failed)
	default:
		f.verify(ctx)
	}
	f.pace.Say(string(f.Verdict))
}

func hasErrors(restore *velerov1.Restore) bool {
	return restore.Status.Errors > 0 ||
		phase.HasEnded(restore.Status.Phase) && restore.Status.Phase != velerov1.RestorePhaseCompleted
}

// look is one poll.
func (f *follower) look(ctx context.Context) (waitingFor string, err error) {
	restore := f.restore
	switch restore.Status.Phase {
	case "", velerov1.RestorePhaseNew:
		return "Velero to begin", nil
	case velerov1.RestorePhaseInProgress:
		return "Velero to restore the objects", nil
	}
	live, err := f.Client.Find(ctx, f.id())
	if live == nil && phase.HasEnded(restore.Status.Phase) || err != nil {
		return "", err
	} else if live == nil {
		return "the Restore to end", nil
	}
	f.live.Unstructured = live
	if err := f.lookAtAddresses(ctx, f.live); err != nil {
		return "", err
	}
	if !f.released && !hold.IsHeld(live) { // which is far cheaper than looking for every hold
		held, err := hold.Find(ctx, f.Client, f.controlPlane())
		if err != nil {
			return "", err
		}
		if f.released = len(held) == 0; f.released {
			f.pace.Say("objects are in, and released")
		}
	}
	_, filling := live.GetAnnotations()[hypershift.FillAnnotation]
	switch {
	// Velero counts a release's errors only after the release.
	case phase.HasEnded(restore.Status.Phase), f.released && f.NoWait:
		return "", nil
	case filling:
		return "etcd's members to get their data", nil
	case !f.released:
		return "the release", nil
	}
	// The Restore waits for silent nodes, and not for those that the provider has given up.
	if f.AllowNewNodes && !f.livedOn {
		if err := f.replaceLost(ctx); err != nil {
			return "", err
		}
	}
	nodes, err := autorepair.Look(ctx, f.Client, f.controlPlane(), time.Now())
	if nodes.Done() {
		return "the Restore to end", err
	}
	return "nodes: " + nodes.String(), err
}

// lookAtAddresses tells each DNS record once, as soon as its address exists.
func (f *follower) lookAtAddresses(ctx context.Context, cluster hypershift.Cluster) error {
	if f.livedOn || f.DNS != nil && !slices.ContainsFunc(f.DNS, func(r DNSRecord) bool { return !r.known() }) {
		return nil
	}
	now, err := readRecords(ctx, f.Client, cluster)
	if err != nil {
		return err
	}
	for _, record := range now {
		if record.known() && !slices.Contains(f.DNS, record) {
			f.pace.Say("set DNS: " + record.String())
		}
	}
	f.DNS = append([]DNSRecord{}, now...)
	return nil
}

func (f *follower) explainFailure(ctx context.Context) {
	ctx, cancel := reportingContext(ctx)
	defer cancel()
	// Whatever cannot be downloaded, the remedy's command may still show.
	messages, _ := f.Velero.RestoreErrors(ctx, f.restore)
	if len(messages) == 0 {
		messages = []string{"is " + string(f.restore.Status.Phase)}
	}
	remedy := "read `velero restore describe " + f.restore.Name + " --details`"
	if f.released {
		remedy += ". The cluster is released, so this command restores nothing again: " +
			"restore what the error names with `velero restore create`, and go by " +
			f.command("verify", "")
	} else {
		remedy += ", fix the cause, and run the same command again. Do not delete the cluster: that can destroy its machines"
	}
	for _, message := range messages {
		f.Findings.Add(report.RestoreFailed, fmt.Sprintf("Restore %s/%s", f.restore.Namespace, f.restore.Name),
			message, remedy)
	}
}

// reportingContext returns a context for saying what happened, even after the time is up.
func reportingContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}
