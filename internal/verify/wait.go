package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// wait calls judge until its report is good or the time is up. The last call is thorough.
func wait(ctx context.Context, timeout, interval time.Duration, progress func(string),
	judge func(ctx context.Context, thorough bool) (*report.Report, error),
) (*report.Report, error) {
	deadline, told := time.Now().Add(timeout), ""
	for first := true; ; first = false {
		last := time.Until(deadline) <= 0
		result, err := judge(ctx, last)
		// A server that answered once is expected back; a refusal will not pass.
		if err == nil && result.OK || err != nil && (first || apierrors.IsForbidden(err)) || last {
			return result, err
		}
		if status := waitingFor(result, err); status != told {
			told = status
			progress(status)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(min(interval, time.Until(deadline))):
		}
	}
}

func waitingFor(result *report.Report, err error) string {
	if err != nil {
		return "will try again: " + err.Error()
	}
	if len(result.Clusters) == 1 {
		return "waiting for " + Failing(result.Clusters[0])
	}
	var names []string
	for _, cluster := range result.Clusters {
		if cluster.Verdict != report.Healthy {
			names = append(names, cluster.Namespace+"/"+cluster.Name)
		}
	}
	return strings.TrimSuffix("waiting for "+ratio(len(names), len(result.Clusters), "cluster")+": "+report.Some(names), ": ")
}

// Failing names, on one line, what keeps a cluster from being healthy.
func Failing(cluster report.Cluster) string {
	var parts []string
	for _, f := range cluster.Findings.Errors() {
		part := string(f.Code)
		_, area := f.Code.Class()
		if i := slices.IndexFunc(cluster.Checks, func(check report.Check) bool { return check.Name == area }); i >= 0 {
			part = fmt.Sprintf("%s (%s)", area, cluster.Checks[i].Detail)
		}
		if !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, ", ")
}
