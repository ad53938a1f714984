# Restores the HostedCluster "example" from the Backup of backup.yaml.
apiVersion: velero.io/v1
kind: Restore
metadata:
  name: example
  namespace: openshift-adp # Velero's namespace
  annotations:
    # Keeps auto-repair from terminating nodes that cannot reach the control plane yet.
    # The Restore stays open until they are back, so move DNS without waiting for it.
    hcp-dr.github.io/wait-for-nodes: "true"
spec:
  backupName: example
  # The control-plane namespace says which cluster of "clusters" this is for.
  includedNamespaces:
    - clusters
    - clusters-example
  restorePVs: true
  # A new node port for the API server changes the nodes' config, which replaces them.
  preserveNodePorts: true
