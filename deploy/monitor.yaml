# Serves Prometheus metrics on each hosted cluster's backups. See
# docs/monitoring.md, and monitor-prometheus.yaml for the scrape and the alerts.
#
# kustomization.yaml sets the image and the namespace. To apply this file alone, set the
# image to the plugin's, and for plain Velero change openshift-adp to its namespace throughout.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hcp-dr-monitor
  namespace: openshift-adp
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hcp-dr-monitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hcp-dr-monitor
    spec:
      serviceAccountName: hcp-dr-monitor
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: monitor
          image: registry.example.com/hcp-dr/velero-plugin-for-hypershift:v0.1.0
          command: [/velero-plugin-for-hypershift]
          args: [monitor, "--listen=:8080"]
          env:
            - name: VELERO_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
          resources:
            requests:
              cpu: 50m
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
kind: Service
metadata:
  name: hcp-dr-monitor
  namespace: openshift-adp
  labels:
    app.kubernetes.io/name: hcp-dr-monitor
spec:
  selector:
    app.kubernetes.io/name: hcp-dr-monitor
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hcp-dr-monitor
  namespace: openshift-adp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hcp-dr-monitor
  namespace: openshift-adp
rules:
  - apiGroups: [velero.io]
    resources: [backups]
    verbs: [list]
  - apiGroups: [velero.io]
    resources: [schedules]
    verbs: [list]
  # Whoever may download a backup can read the Secrets in it. Guard this
  # service account as you guard the bucket.
  - apiGroups: [velero.io]
    resources: [downloadrequests]
    verbs: [create, get]
  - apiGroups: [velero.io]
    resources: [backupstoragelocations]
    verbs: [get, list]
  # To see that etcd's data is still in the bucket. Name the Secrets that your
  # storage locations refer to. Without this rule, no backup counts as restorable.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [cloud-credentials, cloud-credentials-azure]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hcp-dr-monitor
  namespace: openshift-adp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hcp-dr-monitor
subjects:
  - kind: ServiceAccount
    name: hcp-dr-monitor
    namespace: openshift-adp
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hcp-dr-monitor
rules:
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [list]
  # For a hold that is left on a pool alone.
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list]
  # To tell a control plane from another namespace that a Schedule names.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  # For held auto-repair.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinehealthchecks]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hcp-dr-monitor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hcp-dr-monitor
subjects:
  - kind: ServiceAccount
    name: hcp-dr-monitor
    namespace: openshift-adp
