version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - asasalint
    - bidichk
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - lll
    - makezero
    - mirror
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    lll:
      line-length: 120
      tab-width: 1
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # errors of Close, Flush and printing
    rules:
      - linters: [revive]
        text: unused-parameter # a callback's parameters are named to say what they are
      - linters: [errcheck]
        path: _test\.go
        source: "^\\s*(go|defer) "
      - linters: [lll]
        source: "`\\w+:\".*`$" # struct tags cannot be wrapped

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/corral/corral

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
