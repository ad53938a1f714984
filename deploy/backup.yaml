# One backup of the HostedCluster "example" in the namespace "clusters".
apiVersion: velero.io/v1
kind: Backup
metadata:
  name: example
  namespace: openshift-adp # Velero's namespace
spec:
  includedNamespaces:
    - clusters # the HostedCluster's namespace
    - clusters-example # its control plane: <namespace>-<name>, with dots as dashes
  # The plugin adds the rest of the cluster, and one snapshot of its etcd.
  includedResources:
    - hostedclusters.hypershift.openshift.io
  # Copies any other volume's CSI snapshot to the bucket. It needs Velero's node agent.
  snapshotMoveData: true
  ttl: 720h
