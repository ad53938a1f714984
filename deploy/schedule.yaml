# The backup of backup.yaml, every six hours, each kept for a week.
apiVersion: velero.io/v1
kind: Schedule
metadata:
  name: example
  namespace: openshift-adp # Velero's namespace
spec:
  schedule: "0 */6 * * *"
  template:
    includedNamespaces:
      - clusters
      - clusters-example
    includedResources:
      - hostedclusters.hypershift.openshift.io
    snapshotMoveData: true
    ttl: 168h
