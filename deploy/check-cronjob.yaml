# Fails, once an hour, while any hosted cluster lacks a restorable backup from
# the last 26 hours. Alert on the Job: kube_job_status_failed.
#
# kustomization.yaml sets the image and the namespace. To apply this file alone, set the
# image to the plugin's, and for plain Velero change openshift-adp to its namespace throughout.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: hcp-dr-check
  namespace: openshift-adp
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 3000
      ttlSecondsAfterFinished: 3600
      template:
        spec:
          serviceAccountName: hcp-dr-check
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: check
              image: registry.example.com/hcp-dr/velero-plugin-for-hypershift:v0.1.0
              command: [/velero-plugin-for-hypershift]
              args: [check, --all, --max-age=26h]
              env:
                - name: VELERO_NAMESPACE
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.namespace
              resources:
                requests:
                  cpu: 100m
                  memory: 128Mi
                limits:
                  memory: 512Mi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: bound-sa-token
                  mountPath: /var/run/secrets/openshift/serviceaccount
                  readOnly: true
          # With STS or workload identity, OADP's credential names this token file. The cloud
          # role must then trust this Pod's service account, as it does Velero's.
          volumes:
            - name: bound-sa-token
              projected:
                sources:
                  - serviceAccountToken:
                      audience: openshift
                      path: token
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hcp-dr-check
  namespace: openshift-adp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hcp-dr-check
  namespace: openshift-adp
rules:
  - apiGroups: [velero.io]
    resources: [backups]
    verbs: [list]
  # Whoever may download a backup can read the Secrets in it. Guard this
  # service account as you guard the bucket.
  - apiGroups: [velero.io]
    resources: [downloadrequests]
    verbs: [create, get]
  - apiGroups: [velero.io]
    resources: [backupstoragelocations]
    verbs: [get]
  # To see that etcd snapshots still exist. Name the Secrets that your storage
  # locations refer to. Without this rule, no backup counts as restorable.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [cloud-credentials, cloud-credentials-azure]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hcp-dr-check
  namespace: openshift-adp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hcp-dr-check
subjects:
  - kind: ServiceAccount
    name: hcp-dr-check
    namespace: openshift-adp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hcp-dr-check
rules:
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hcp-dr-check
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hcp-dr-check
subjects:
  - kind: ServiceAccount
    name: hcp-dr-check
    namespace: openshift-adp
