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
	verifier := &verify.Verifier{Client: f.Client, Velero: f.Velero, Cluster: f.id(), HasLivedOn: f.Pool != ""}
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
	if !f.hasErrors() {
		// A verdict costs many more requests than a look at the Restore.
		slower := job.Pace{Progress: f.pace.Progress, Poll: 3 * f.Interval()}
		if err := slower.Until(ctx, func(ctx context.Context) (string, error) { return judge(ctx, false) }); err != nil {
			f.fail(ctx, "waiting to be healthy", err)
		}
	}
	if f.hasErrors() && !errors.Is(ctx.Err(), context.Canceled) {
		ctx, cancel := reportingContext(ctx)
		defer cancel()
		_, _ = judge(ctx, true) // the findings so far say why the cluster is not healthy
	}
	if last != nil {
		f.Checks, f.Findings = last.Checks, append(f.Findings, last.Findings...)
	}
	f.Conclude(report.Healthy, report.Unhealthy)
}
