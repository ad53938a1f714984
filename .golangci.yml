version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  settings:
    misspell:
      ignore-rules: [nto] # the Node Tuning Operator
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # ST1005: errors start with the kind of the object, such as "NodePool".
      checks: [all, -ST1005, -QF1008]
    depguard:
      rules:
        # The layers of docs/architecture.md, from the bottom.
        pure:
          list-mode: lax
          files: ["**/internal/hypershift/*.go", "**/internal/scope/*.go", "**/pkg/ordering/*.go", "!$test"]
          allow:
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift
            - github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/, desc: imports point down the table in docs/architecture.md}
            - {pkg: time, desc: this package is pure}
            - {pkg: os, desc: this package is pure}
            - {pkg: net, desc: this package is pure}
            - {pkg: k8s.io/client-go, desc: this package is pure}
            - {pkg: sigs.k8s.io/controller-runtime, desc: this package is pure}
            - {pkg: github.com/vmware-tanzu/velero/pkg/plugin, desc: this package is pure}
        clients:
          list-mode: lax
          files: ["**/internal/kube/*.go", "**/internal/store/*.go", "!$test"]
          allow:
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift
            - github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/, desc: imports point down the table in docs/architecture.md}
        parts-of-the-plugin:
          list-mode: lax
          files: ["**/internal/closure/*.go", "**/internal/hold/*.go", "**/internal/etcd/*.go", "**/internal/config/*.go", "**/internal/server/*.go", "!$test"]
          allow:
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift
            - github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/scope
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/store
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/, desc: imports point down the table in docs/architecture.md}
        parts-of-the-commands:
          list-mode: lax
          files: ["**/internal/backups/*.go", "**/internal/archive/*.go", "**/internal/inventory/*.go", "**/internal/snapshot/*.go", "**/internal/credential/*.go", "**/internal/report/*.go", "**/internal/install/*.go", "**/internal/version/*.go", "!$test"]
          allow:
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift
            - github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/scope
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/store
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/archive
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/credential
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/report
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/, desc: imports point down the table in docs/architecture.md}
        commands:
          files: ["**/internal/check/*.go", "**/internal/verify/*.go", "!$test"]
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/pkg/actions, desc: it is an adapter}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/cli, desc: it is an adapter}
        actions:
          list-mode: lax
          files: ["**/pkg/actions/*.go", "!$test"]
          allow:
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift
            - github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/scope
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/store
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/closure
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/config
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/server
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/, desc: imports point down the table in docs/architecture.md}
        no-test-code:
          files: ["**/internal/**/*.go", "**/pkg/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/test, desc: it is for tests only}
        no-velero-server:
          deny:
            - pkg: github.com/vmware-tanzu/velero/pkg/backup
              desc: it needs a kopia fork, and so a replace directive
            - pkg: github.com/vmware-tanzu/velero/pkg/restore
              desc: it needs a kopia fork, and so a replace directive
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
