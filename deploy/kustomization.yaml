# The monitor, its alerts and its dashboard. Set the namespace and the image here, then:
#   kubectl apply -k deploy
# The other files in this folder are samples, which this does not apply.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openshift-adp # Velero's namespace
images:
  - name: registry.example.com/hcp-dr/velero-plugin-for-hypershift # as the files spell it: leave this line
    newName: registry.example.com/hcp-dr/velero-plugin-for-hypershift
    newTag: v0.1.0
resources:
  - monitor.yaml
  - monitor-prometheus.yaml
  # Without the Prometheus operator, take this in place of those two:
  # - check-cronjob.yaml
configMapGenerator:
  - name: hcp-dr-dashboard
    files: [grafana-dashboard.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1" # by which Grafana's sidecar finds it
