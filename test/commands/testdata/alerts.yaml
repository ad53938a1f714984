# For `promtool test rules`, beside the rules of deploy/monitor-prometheus.yaml.
# The clock starts at 0. Each case compares all the alerts that fire.
rule_files: [rules.yaml]
evaluation_interval: 5m
tests:
  - name: backups
    interval: 5m
    input_series:
      - {series: hcpdr_monitor_last_success_timestamp_seconds, values: 0+300x400}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/well"}', values: 1+300x400}
      - {series: 'hcpdr_last_restorable_backup_expiry_timestamp_seconds{hosted_cluster="c/well"}', values: 604800+300x400}
      - {series: 'hcpdr_schedule_covered{hosted_cluster="c/well"}', values: 1x400}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/stale"}', values: 1x400}
      - {series: 'hcpdr_last_restorable_backup_expiry_timestamp_seconds{hosted_cluster="c/stale"}', values: 180000x400}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/none"}', values: 0x400}
      - {series: 'hcpdr_schedule_covered{hosted_cluster="c/none"}', values: 0x400}
      - {series: 'hcpdr_etcd_data_only_in_cluster{hosted_cluster="c/well"}', values: 0x400}
      - {series: 'hcpdr_etcd_data_only_in_cluster{hosted_cluster="c/stale"}', values: 0x300 1x100}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, hosted_cluster) (ALERTS{alertstate="firing"})', eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 25h
        exp_samples:
          - &none {value: 1, labels: '{alertname="HostedClusterHasNoBackup", hosted_cluster="c/none"}'}
          - &unscheduled {value: 1, labels: '{alertname="HostedClusterNotScheduled", hosted_cluster="c/none"}'}
      - expr: *firing
        eval_time: 27h
        exp_samples:
          - *none
          - *unscheduled
          - {value: 1, labels: '{alertname="HostedClusterBackupTooOld", hosted_cluster="c/stale"}'}
          - {value: 1, labels: '{alertname="HostedClusterEtcdNotInBucket", hosted_cluster="c/stale"}'}
          - {value: 1, labels: '{alertname="HostedClusterBackupExpiring", hosted_cluster="c/stale"}'}

  - name: each cluster's own interval, and one to two hours more
    interval: 5m
    input_series:
      - {series: hcpdr_monitor_last_success_timestamp_seconds, values: 0+300x620}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/15m"}', values: 1x620}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/15m"}', values: 900x620}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/hourly"}', values: 1x620}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/hourly"}', values: 3600x620}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/2d"}', values: 1x620}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/2d"}', values: 172800x620}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/well"}', values: 1+300x620}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/well"}', values: 900x620}
    promql_expr_test:
      - {expr: *firing, eval_time: 1h25m, exp_samples: []}
      - expr: *firing
        eval_time: 2h10m
        exp_samples:
          - &often {value: 1, labels: '{alertname="HostedClusterBackupTooOld", hosted_cluster="c/15m"}'}
      - expr: *firing
        eval_time: 2h25m
        exp_samples:
          - *often
          - &hourly {value: 1, labels: '{alertname="HostedClusterBackupTooOld", hosted_cluster="c/hourly"}'}
      - {expr: *firing, eval_time: 2d2h, exp_samples: [*often, *hourly]}
      - expr: *firing
        eval_time: 2d2h25m
        exp_samples:
          - *often
          - *hourly
          - {value: 1, labels: '{alertname="HostedClusterBackupTooOld", hosted_cluster="c/2d"}'}

  - name: a short ttl is no alarm while the Schedule replaces the backup in time
    interval: 5m
    input_series:
      - {series: hcpdr_monitor_last_success_timestamp_seconds, values: 0+300x200}
      # Hourly and kept for 12 hours. The second has stopped.
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/well"}', values: 1+300x200}
      - {series: 'hcpdr_last_restorable_backup_expiry_timestamp_seconds{hosted_cluster="c/well"}', values: 43201+300x200}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/well"}', values: 3600x200}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/stopped"}', values: 1x200}
      - {series: 'hcpdr_last_restorable_backup_expiry_timestamp_seconds{hosted_cluster="c/stopped"}', values: 43201x200}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/stopped"}', values: 3600x200}
      # Daily and kept for 36 hours; every two days and kept for 36 hours.
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/daily"}', values: 1x200}
      - {series: 'hcpdr_last_restorable_backup_expiry_timestamp_seconds{hosted_cluster="c/daily"}', values: 129601x200}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/daily"}', values: 86400x200}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/gaps"}', values: 1x200}
      - {series: 'hcpdr_last_restorable_backup_expiry_timestamp_seconds{hosted_cluster="c/gaps"}', values: 129601x200}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/gaps"}', values: 172800x200}
    promql_expr_test:
      - expr: &expiring 'count by (hosted_cluster) (ALERTS{alertstate="firing", alertname="HostedClusterBackupExpiring"})'
        eval_time: 6h
        exp_samples: []
      - expr: *expiring
        eval_time: 7h
        exp_samples:
          - &stopped {value: 1, labels: '{hosted_cluster="c/stopped"}'}
      - expr: *expiring
        eval_time: 16h
        exp_samples:
          - *stopped
          - {value: 1, labels: '{hosted_cluster="c/gaps"}'}

  - name: holds and fences
    interval: 5m
    input_series:
      - {series: hcpdr_monitor_last_success_timestamp_seconds, values: 0+300x400}
      - {series: 'hcpdr_hold_start_timestamp_seconds{hosted_cluster="c/held"}', values: 1x72}
      - {series: 'hcpdr_auto_repair_hold_start_timestamp_seconds{hosted_cluster="c/waiting"}', values: 1x72}
      - {series: 'hcpdr_fence_start_timestamp_seconds{hosted_cluster="c/moved"}', values: 1x400}
      - {series: 'hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="c/moved"}', values: 1x400}
      - {series: 'hcpdr_schedule_covered{hosted_cluster="c/moved"}', values: 0x400}
      - {series: 'hcpdr_schedule_interval_seconds{hosted_cluster="c/moved"}', values: 3600x400}
    promql_expr_test:
      - {expr: *firing, eval_time: 3h, exp_samples: []}
      - expr: *firing
        eval_time: 5h
        exp_samples:
          - {value: 1, labels: '{alertname="HostedClusterHoldLeft", hosted_cluster="c/held"}'}
          - {value: 1, labels: '{alertname="HostedClusterAutoRepairHeld", hosted_cluster="c/waiting"}'}
      - expr: *firing
        eval_time: 27h
        exp_samples:
          - {value: 1, labels: '{alertname="HostedClusterFenceLeft", hosted_cluster="c/moved"}'}

  - name: a signer is not the one in earlier backups
    interval: 5m
    input_series:
      - {series: hcpdr_monitor_last_success_timestamp_seconds, values: 0+300x20}
      - {series: 'hcpdr_findings{hosted_cluster="c/remade", code="SignerChanged", severity="warning"}', values: 1x20}
      - {series: 'hcpdr_findings{hosted_cluster="c/well", code="AddressNotFixed", severity="warning"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="HostedClusterSignerChanged", hosted_cluster="c/remade"}'}

  - name: the monitor fails for two hours, recovers for one, and is then gone
    interval: 5m
    input_series:
      - {series: hcpdr_monitor_last_success_timestamp_seconds, values: 0x23 7200+300x12}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 1h
        exp_samples: &silent
          - {value: 1, labels: '{alertname="HostedClusterBackupMonitorSilent"}'}
      - {expr: *firing, eval_time: 2h30m, exp_samples: []}
      - {expr: *firing, eval_time: 4h, exp_samples: *silent}
