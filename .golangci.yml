version: "2"
run:
  build-tags: [real, bench]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - gocyclo
    - intrange
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    gocyclo:
      min-complexity: 22
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # The gateway relays sampling and roots for as long as clients use them.
      - path: ^test/
        text: "SA1019: .*feature is deprecated as of protocol version"
formatters:
  enable: [gofumpt, goimports]
  settings:
    gofumpt:
      module-path: mcp-guardian
    goimports:
      local-prefixes: [mcp-guardian]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
