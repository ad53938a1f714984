package monitor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/status"
)

// newRegistry returns the metrics of one pass. Their names and labels are a
// promise. They give moments rather than ages, which stay true between passes.
func newRegistry(result *report.Report, states map[string]*status.State) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help},
			append([]string{"hosted_cluster"}, labels...))
		registry.MustRegister(vec)
		return vec
	}
	var (
		backup = gauge("hcpdr_last_restorable_backup_timestamp_seconds",
			"The moment whose data the newest restorable backup holds, or 0 if there is none.")
		expiry   = gauge("hcpdr_last_restorable_backup_expiry_timestamp_seconds", "When Velero may delete that backup.")
		onlyHere = gauge("hcpdr_etcd_data_only_in_cluster",
			"1 if that backup's etcd data is only in the management cluster's own storage, else 0.")
		findings = gauge("hcpdr_findings",
			"The findings of check --all. Those of no one cluster have no hosted_cluster.", "code", "severity")
		scheduled = gauge("hcpdr_schedule_covered",
			"1 if an active Schedule is for this cluster, and yields restorable backups of it, else 0.")
		interval = gauge("hcpdr_schedule_interval_seconds",
			"The time that its Schedules may leave between two backups. Absent if it has none.")
		held = gauge("hcpdr_hold_start_timestamp_seconds",
			"Since when a restore has held the cluster or one of its pools.")
		fenced     = gauge("hcpdr_fence_start_timestamp_seconds", "Since when the cluster has been fenced.")
		autoRepair = gauge("hcpdr_auto_repair_hold_start_timestamp_seconds",
			"Since when a restore or a rollback has held a pool's auto-repair.")
	)
	count := func(cluster string, all report.Findings) {
		for _, finding := range all {
			findings.WithLabelValues(cluster, string(finding.Code), string(finding.Severity)).Inc()
		}
	}
	count("", result.Findings)
	for _, cluster := range result.Clusters {
		key := cluster.Namespace + "/" + cluster.Name
		s := states[key]
		if s == nil || !*cluster.Live {
			continue
		}
		moment := func(vec *prometheus.GaugeVec, t time.Time) {
			if !t.IsZero() {
				vec.WithLabelValues(key).Set(float64(t.Unix()))
			}
		}
		count(key, cluster.Findings)
		backup.WithLabelValues(key).Set(0)
		if cluster.Backup != nil {
			moment(backup, cluster.Backup.AsOf())
			moment(expiry, cluster.Backup.Expires)
			local := cluster.Findings.Has(report.EtcdDataNotInBucket)
			onlyHere.WithLabelValues(key).Set(map[bool]float64{true: 1}[local])
		}
		if s.SchedulesRead {
			scheduled.WithLabelValues(key).Set(map[bool]float64{true: 1}[s.Covered()])
		}
		if every := s.Interval(); every > 0 {
			interval.WithLabelValues(key).Set(every.Seconds())
		}
		moment(held, s.Held)
		moment(fenced, s.Fenced)
		moment(autoRepair, s.AutoRepairHeld)
	}
	lastSuccess(registry).Set(float64(result.Time.Unix()))
	return registry
}

func lastSuccess(registry *prometheus.Registry) prometheus.Gauge {
	gauge := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "hcpdr_monitor_last_success_timestamp_seconds",
		Help: "When the pass that gave these metrics began, or 0 before the first has ended.",
	})
	registry.MustRegister(gauge)
	return gauge
}
