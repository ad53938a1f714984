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
          files: ["**/internal/hypershift/*.go", "**/internal/hosted/*.go", "**/internal/velero/scope/*.go", "**/internal/stored/*.go", "**/pkg/ordering/*.go", "!$test"]
          allow:
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/report
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope
            - github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/, desc: imports point down the table in docs/architecture.md}
            - {pkg: time, desc: this package is pure}
            - {pkg: os, desc: this package is pure}
            - {pkg: net/http, desc: this package is pure}
            - {pkg: k8s.io/client-go, desc: this package is pure}
            - {pkg: sigs.k8s.io/controller-runtime, desc: this package is pure}
            - {pkg: github.com/vmware-tanzu/velero/pkg/plugin, desc: this package is pure}
        clients:
          list-mode: lax
          files: ["**/internal/kube/*.go", "**/internal/objectstore/*.go", "!$test"]
          allow:
            - github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift
            - github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/, desc: imports point down the table in docs/architecture.md}
        parts:
          files: ["**/internal/hosted/**", "**/internal/hold/**", "**/internal/release/**", "**/internal/fence/**", "**/internal/job/**", "**/internal/pause/**", "**/internal/guest/**", "**/internal/autorepair/**", "**/internal/etcd/**", "**/internal/velero/**", "**/internal/config/**", "**/internal/pki/**", "**/internal/report/**", "**/internal/install/**", "**/internal/version/**", "!$test"]
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/backup, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/restore, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/check, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/rehearse, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/monitor, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/repair, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/undelete, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/status, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/rollback, desc: imports point down the table in docs/architecture.md}
        judges:
          files: ["**/internal/check/**", "**/internal/verify/**", "!$test"]
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/backup, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/restore, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/rollback, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/rehearse, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/monitor, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/repair, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/undelete, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/status, desc: imports point down the table in docs/architecture.md}
        adapters:
          files: ["**/internal/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/pkg/actions, desc: imports point down the table in docs/architecture.md}
            - {pkg: github.com/hcp-dr/velero-plugin-for-hypershift/internal/cli, desc: imports point down the table in docs/architecture.md}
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
