# One team's namespace. NAME stands for its name, and an owner's UID is filled in.
{apiVersion: v1, kind: Namespace, metadata: {name: NAME, labels: {team: shop}, annotations: {openshift.io/sa.scc.uid-range: 1000650000/10000}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAME-orders}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain, storageClassName: NAME, csi: {driver: disk.example.com, volumeHandle: NAME}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: NAME, name: orders}
spec: {accessModes: [ReadWriteOnce], storageClassName: NAME, resources: {requests: {storage: 1Gi}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: NAME, name: web}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {namespace: NAME, name: token, annotations: {kubernetes.io/service-account.name: web}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: NAME, name: prices, labels: {tier: front}}, data: {tea: "3"}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: NAME, name: reader}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: NAME, name: reader}
roleRef: {kind: Role, name: reader}
subjects: [{kind: ServiceAccount, namespace: NAME, name: web}]
---
{apiVersion: v1, kind: Service, metadata: {namespace: NAME, name: web, labels: {tier: front}}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: shop.example.com/v1, kind: Till, metadata: {namespace: NAME, name: main}, spec: {serial: 9007199254740993, note: "<b> & é"}}
---
apiVersion: v1
kind: Secret
metadata:
  namespace: NAME
  name: database
  ownerReferences: [{apiVersion: shop.example.com/v1, kind: Till, name: main}]
  annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData": {"password": "correct horse"}}'}
stringData: {password: correct horse}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: NAME, name: web, ownerReferences: [{apiVersion: shop.example.com/v1, kind: Till, name: main}]}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      hostnameOverride: counter # which our k8s.io/api lacks
      serviceAccountName: web
      containers: [{name: web, image: registry.example.com/web}]
      volumes: [{name: orders, persistentVolumeClaim: {claimName: orders}}]
---
{apiVersion: shop.example.com/v1, kind: Till, metadata: {namespace: NAME, name: spare, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {namespace: NAME, name: report}
spec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: report, image: registry.example.com/report}]}}}
---
# This one is finished by the test.
apiVersion: batch/v1
kind: Job
metadata: {namespace: NAME, name: migrate}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: migrate, image: registry.example.com/migrate}]}}}
