package recovery

import (
	"context"
	"errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
)

// verify judges a released cluster until it is healthy or the time is up, and
// gives it its verdict. One that has failed already is judged once.
func (f *follower) verify(ctx context.Context) {
	verifier := &verify.Verifier{Client: f.Client, Velero: f.Velero, Cluster: f.id(), HasLivedOn: f.livedOn}
	var last *report.Cluster
	judge := func(ctx context.Context, thorough bool) (waitingFor string, err error) {
		live, err := f.Client.Find(ctx, f.id())
		if live != nil {
			err = f.lookAtAddresses(ctx, hypershift.Cluster{Unstructured: live})
		}
		if err != nil {
			return "", err
		}
		result, err := verifier.Judge(ctx, thorough)
		if err != nil {
			return "", err
		}
		last = &result.Clusters[0]
		return verify.Failing(*last), nil
	}
	if !f.hasErrors() && !f.once {
		// A verdict costs many more requests than a look at the Restore.
		slower := job.Pace{Progress: f.pace.Progress, Poll: 3 * f.Interval()}
		err := slower.Until(ctx, func(ctx context.Context) (string, error) {
			waitingFor, err := judge(ctx, false)
			if err == nil && !f.livedOn &&
				(last.Findings.Has(report.InstanceMissing) || f.AllowNewNodes && waitingFor != "") {
				err = f.replaceLost(ctx)
			}
			return waitingFor, err
		})
		if err != nil {
			f.fail(ctx, "waiting to be healthy", err)
		}
	}
	if f.once || f.hasErrors() && !errors.Is(ctx.Err(), context.Canceled) {
		ctx, cancel := reportingContext(ctx)
		defer cancel()
		// Any findings so far say why the cluster is not healthy.
		if _, err := judge(ctx, true); err != nil && !f.hasErrors() {
			f.fail(ctx, "being verified", err)
		}
	}
	if last != nil {
		f.Checks, f.Findings = last.Checks, append(f.Findings, last.Findings...)
	}
	f.Conclude(report.Healthy, report.Unhealthy)
}
