# The scrape and the alerts for monitor.yaml. They need the Prometheus operator:
# on OpenShift, turn on monitoring for user-defined projects.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: hcp-dr-monitor
  namespace: openshift-adp
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hcp-dr-monitor
  endpoints:
    - port: metrics
      interval: 1m
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: hcp-dr-monitor
  namespace: openshift-adp
spec:
  groups:
    - name: hcp-dr
      rules:
        # The limit is the cluster's own interval, and one to two hours more. Without a
        # Schedule it is 26 hours. A fenced cluster has nothing new to back up.
        - alert: HostedClusterBackupTooOld
          expr: |
            time() - max by (hosted_cluster) (hcpdr_last_restorable_backup_timestamp_seconds > 0) > on (hosted_cluster) (
              max by (hosted_cluster) (hcpdr_schedule_interval_seconds + clamp(hcpdr_schedule_interval_seconds, 3600, 7200))
              or max by (hosted_cluster) (hcpdr_last_restorable_backup_timestamp_seconds) * 0 + 26 * 3600
            )
            unless on (hosted_cluster) hcpdr_fence_start_timestamp_seconds
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: The newest restorable backup of {{ $labels.hosted_cluster }} is older than its Schedule explains.
            description: Run `hcpdr check {{ $labels.hosted_cluster }}` to see why newer ones do not count.
        - alert: HostedClusterHasNoBackup
          expr: max by (hosted_cluster) (hcpdr_last_restorable_backup_timestamp_seconds) == 0
          for: 30m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.hosted_cluster }} has no restorable backup."
            description: Run `hcpdr check {{ $labels.hosted_cluster }}` to see why, and take a backup.
        # A backup is due to be replaced with its ttl less the interval to spare. The limit is
        # half of that, and at most a day. With nothing to spare, or no Schedule, it is a day.
        - alert: HostedClusterBackupExpiring
          expr: |
            max by (hosted_cluster) (hcpdr_last_restorable_backup_expiry_timestamp_seconds) - time() < on (hosted_cluster) (
              clamp_max(max by (hosted_cluster) (
                hcpdr_last_restorable_backup_expiry_timestamp_seconds - hcpdr_last_restorable_backup_timestamp_seconds
                - hcpdr_schedule_interval_seconds > 0
              ) / 2, 24 * 3600)
              or max by (hosted_cluster) (hcpdr_last_restorable_backup_expiry_timestamp_seconds) * 0 + 24 * 3600
            )
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: The newest restorable backup of {{ $labels.hosted_cluster }} expires soon, and no newer one has come.
            description: Take a backup, or give its Schedule a longer ttl.
        - alert: HostedClusterEtcdNotInBucket
          expr: max by (hosted_cluster) (hcpdr_etcd_data_only_in_cluster) == 1
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: etcd's data of {{ $labels.hosted_cluster }} is not in the bucket, and is lost if the management cluster's storage is lost.
            description: Back it up with the etcd method directSnapshot, or with snapshotMoveData.
        - alert: HostedClusterSignerChanged
          expr: max by (hosted_cluster) (hcpdr_findings{code="SignerChanged"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A CA or signing key of {{ $labels.hosted_cluster }} is not the one in its earlier backups.
            description: Unless it was rotated on purpose, run `hcpdr repair {{ $labels.hosted_cluster }}` before those expire.
        - alert: HostedClusterNotScheduled
          expr: |
            max by (hosted_cluster) (hcpdr_schedule_covered) == 0
            unless on (hosted_cluster) hcpdr_fence_start_timestamp_seconds
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: No Schedule yields restorable backups of {{ $labels.hosted_cluster }}.
            description: Run `hcpdr status {{ $labels.hosted_cluster }}` to see why, or `hcpdr protect {{ $labels.hosted_cluster }}` if it has none.
        # Four hours is Velero's default limit for a restore's operations.
        - alert: HostedClusterHoldLeft
          expr: time() - min by (hosted_cluster) (hcpdr_hold_start_timestamp_seconds) > 4 * 3600
          labels:
            severity: critical
          annotations:
            summary: A restore has held {{ $labels.hosted_cluster }} for over four hours.
            description: Run `hcpdr verify {{ $labels.hosted_cluster }}`. The cluster stays paused until a restore finishes or the hold is lifted.
        - alert: HostedClusterAutoRepairHeld
          expr: time() - min by (hosted_cluster) (hcpdr_auto_repair_hold_start_timestamp_seconds) > 4 * 3600
          labels:
            severity: warning
          annotations:
            summary: Auto-repair of {{ $labels.hosted_cluster }} has been held for over four hours.
            description: Run `hcpdr verify {{ $labels.hosted_cluster }}` to see which nodes are not back.
        - alert: HostedClusterFenceLeft
          expr: time() - min by (hosted_cluster) (hcpdr_fence_start_timestamp_seconds) > 24 * 3600
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.hosted_cluster }} has been fenced for over a day."
            description: Run `hcpdr verify {{ $labels.hosted_cluster }}`, which says how to start or remove this copy.
        - alert: HostedClusterBackupMonitorSilent
          expr: |
            absent(hcpdr_monitor_last_success_timestamp_seconds)
            or time() - max(hcpdr_monitor_last_success_timestamp_seconds) > 30 * 60
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: The monitor of hosted clusters' backups is not scraped, or its passes fail.
            description: The other alerts cannot be trusted. Read the log of Deployment hcp-dr-monitor.
