# Adds the plugin to plain Velero, or upgrades it. Change the image, then:
#   kubectl -n velero patch deployment velero --patch-file deploy/velero-patch.yaml
spec:
  template:
    spec:
      initContainers:
        # "velero plugin add" derives this name from the image below.
        - name: hcp-dr-velero-plugin-for-hypershift
          image: registry.example.com/hcp-dr/velero-plugin-for-hypershift:v0.1.0
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: plugins
              mountPath: /target
      containers:
        - name: velero
          volumeMounts:
            - name: plugins
              mountPath: /plugins
      volumes:
        - name: plugins
          emptyDir: {}
