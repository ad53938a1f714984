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
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # ST1005: errors start with the kind of the object, such as "NodePool".
      checks: [all, -ST1005, -QF1008]
    depguard:
      rules:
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
