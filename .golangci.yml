version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - intrange
    - makezero
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        bridge-knows-no-broker:
          files: ["**/bridge/*.go", "**/foreignq/*.go", "**/mapping/*.go", "**/message/*.go", "!$test"]
          deny:
            - {pkg: github.com/nats-io, desc: only connectors know brokers}
            - {pkg: github.com/rabbitmq, desc: only connectors know brokers}
            - {pkg: github.com/Azure, desc: only connectors know brokers}
            - {pkg: github.com/qbridge/qbridge/connectors/, desc: use the contract in package connectors}
        examples-use-only-what-users-can:
          files: ["**/examples/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/qbridge/qbridge/internal, desc: another module cannot import it}
    gocritic:
      disabled-checks: [ifElseChain, appendAssign]
    gocyclo:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    presets: [std-error-handling] # Close, Flush and printing
    rules:
      # Only names outside internal/ are promises.
      - {path: ^(internal|tools)/, linters: [revive], text: "^exported: exported (method|const)"}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/qbridge/qbridge]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
