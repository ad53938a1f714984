# OADP with this plugin, storing backups in S3. Change the image, bucket and
# region. If you have a DataProtectionApplication, add customPlugins to it.
apiVersion: oadp.openshift.io/v1alpha1
kind: DataProtectionApplication
metadata:
  name: velero
  namespace: openshift-adp
spec:
  configuration:
    velero:
      # Leave out "hypershift": that is OADP's own plugin for hosted clusters,
      # and the two must not run together.
      defaultPlugins: [openshift, aws, csi]
      customPlugins:
        - name: hcp-dr-velero-plugin-for-hypershift
          image: registry.example.com/hcp-dr/velero-plugin-for-hypershift:v0.1.0
    # Moves the snapshots of etcd's volumes to the bucket.
    nodeAgent:
      enable: true
      uploaderType: kopia
  backupLocations:
    - name: default
      velero:
        provider: aws
        default: true
        credential:
          name: cloud-credentials
          key: cloud
        objectStorage:
          bucket: example-backups
          prefix: hosted-clusters
        config:
          region: us-east-1
