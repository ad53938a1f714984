package recovery

import (
	"context"
	"errors"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
)

// verify judges a released cluster until it is healthy or the time is up, and
// gives it its verdict. One that has failed already is judged once.
func (f *follower) verify(ctx context.Context) {
	verifier := &verify.Verifier{Client: f.Client, Velero: f.Velero, Cluster: f.id()}
	var last *report.Cluster
	judge := func(ctx context.Context) (bool, error) {
		live, err := f.Client.Find(ctx, f.id())
		if live != nil {
			err = f.lookAtAddresses(ctx, hypershift.Cluster{Unstructured: live})
		}
		if err != nil {
			return false, err
		}
		result, err := verifier.Once(ctx)
		if err != nil {
			return false, err
		}
		last = &result.Clusters[0]
		if f.Pool != "" {
			forgiveNewMachines(last)
		}
		if last.Verdict != report.Healthy {
			f.tell("verifying: waiting for " + verify.Failing(*last))
		}
		return last.Verdict == report.Healthy, nil
	}
	if !f.hasErrors() {
		// A verdict costs many more requests than a look at the Restore.
		if err := (Pace{Poll: 3 * f.interval()}).until(ctx, f.tell, judge); err != nil {
			f.fail(ctx, "waiting to be healthy", err)
		}
	}
	if last == nil && !errors.Is(ctx.Err(), context.Canceled) {
		ctx, cancel := lastWords(ctx)
		defer cancel()
		_, _ = judge(ctx) // the findings so far say why the cluster is not healthy
	}
	if last != nil {
		f.Checks, f.Findings = last.Checks, append(f.Findings, last.Findings...)
	}
	f.Conclude(report.Healthy, report.Unhealthy)
}

// differences are verify's findings on how nodes differ from those of a backup.
var differences = []report.Code{
	report.MachinesReplaced, report.MachinesAdded, report.AgentChanged, report.ConfigHashChanged, report.HashInputChanged, report.PoolNotRestored,
}

// forgiveNewMachines is for a cluster that has lived on since it was restored,
// and whose Machines therefore differ from that backup's by right.
func forgiveNewMachines(c *report.Cluster) {
	c.Findings = slices.DeleteFunc(c.Findings, func(f report.Finding) bool {
		return slices.Contains(differences, f.Code)
	})
	c.Conclude(report.Healthy, report.Unhealthy)
}
