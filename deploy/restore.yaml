# Restores the HostedCluster "example" from the Backup of backup.yaml.
# The Restore stays open until the nodes are back, so move DNS without waiting for it.
apiVersion: velero.io/v1
kind: Restore
metadata:
  name: example
  namespace: openshift-adp # Velero's namespace
spec:
  backupName: example
  # The control-plane namespace says which cluster of "clusters" this is for.
  includedNamespaces:
    - clusters
    - clusters-example
  restorePVs: true
  # A new node port for the API server changes the nodes' config, which replaces them.
  preserveNodePorts: true
