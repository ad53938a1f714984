# One backup of the HostedCluster "example" in the namespace "clusters".
apiVersion: velero.io/v1
kind: Backup
metadata:
  name: example
  namespace: openshift-adp # Velero's namespace
spec:
  # No list of resources is needed.
  includedNamespaces:
    - clusters # the HostedCluster's namespace
    - clusters-example # its control plane: <namespace>-<name>, with dots as dashes
  # Copies the CSI snapshots of etcd's volumes to the bucket, so that they
  # outlive the management cluster's storage. It needs Velero's node agent.
  snapshotMoveData: true
  ttl: 720h
