package status

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/rollback"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// The verdicts that a Point may have besides those of check.
const (
	// Unknown is for a backup that could not be read this time.
	Unknown report.Verdict = "unknown"
	// Running is for one that has not ended.
	Running report.Verdict = "running"
)

// Point is one backup of a cluster.
type Point struct {
	Backup string `json:"backup"`
	// Time is the moment whose data it holds.
	Time      time.Time         `json:"time"`
	Release   string            `json:"release,omitempty"`
	Method    hypershift.Method `json:"etcdMethod,omitempty"`
	EtcdBytes int64             `json:"etcdBytes,omitempty"`
	Pools     int               `json:"pools"`
	Nodes     int               `json:"nodes"`
	Expires   time.Time         `json:"expires,omitzero"`
	Verdict   report.Verdict    `json:"verdict"`
	Errors    []report.Code     `json:"errors,omitempty"`
	Warnings  []report.Code     `json:"warnings,omitempty"`
	// Rollback says that rollback would take it, if the cluster's keys still open it.
	Rollback bool `json:"rollback"`
}

// newPoint describes a backup. live is nil if the cluster is not here.
func newPoint(found check.Point, live *unstructured.Unstructured) Point {
	p := Point{
		Backup: found.Backup.Name, Time: found.DataTime(), Method: found.Method, EtcdBytes: found.EtcdBytes,
		Pools: found.Pools, Nodes: found.Nodes, Verdict: verdictOf(found), Warnings: found.Warnings,
		Rollback: live != nil && rollback.Takes(hypershift.Cluster{Unstructured: live}, found),
	}
	if expires := found.Backup.Status.Expiration; expires != nil {
		p.Expires = expires.UTC()
	}
	if found.Cluster != nil {
		p.Release = hypershift.Cluster{Unstructured: found.Cluster}.Release()
	}
	if p.Verdict != Running {
		for _, finding := range found.Errors {
			p.Errors = slices.Compact(append(p.Errors, finding.Code))
		}
	}
	return p
}

func verdictOf(found check.Point) report.Verdict {
	switch {
	case isRunning(found):
		return Running
	case found.Unsure:
		return Unknown
	case len(found.Errors) > 0:
		return report.NotRestorable
	}
	return report.Restorable
}

func isRunning(found check.Point) bool { return !phase.HasEnded(found.Backup.Status.Phase) }
