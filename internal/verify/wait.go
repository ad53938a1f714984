package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Judge is a Verifier or a Fleet.
type Judge interface {
	// Once judges thoroughly.
	Once(context.Context) (*report.Report, error)
	// Judge leaves out the costly checks while others fail, unless it is thorough.
	Judge(ctx context.Context, thorough bool) (*report.Report, error)
}

// Wait judges until all is healthy or the time is up, and returns the last report.
func Wait(ctx context.Context, j Judge, timeout time.Duration, pace job.Pace) (*report.Report, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var result *report.Report
	var never error
	err := pace.Until(limited, func(context.Context) (string, error) {
		next, err := j.Judge(ctx, false)
		if err != nil && result == nil { // only a server that has answered once is expected back
			never = err
			return "", nil
		} else if err != nil {
			return "", err
		}
		if result = next; result.OK {
			return "", nil
		}
		return unhealthy(result), nil
	})
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return j.Judge(ctx, true)
	}
	return result, cmp.Or(never, err)
}

func unhealthy(result *report.Report) string {
	if len(result.Clusters) == 1 {
		return Failing(result.Clusters[0])
	}
	var names []string
	for _, cluster := range result.Clusters {
		if cluster.Verdict != report.Healthy {
			names = append(names, cluster.Namespace+"/"+cluster.Name)
		}
	}
	return strings.TrimSuffix(ratio(len(names), len(result.Clusters), "cluster")+": "+report.Some(names), ": ")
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
