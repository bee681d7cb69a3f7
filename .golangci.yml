version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilnesserr
    - nolintlint
    - unconvert
  settings:
    gocritic:
      disable-all: true
      enabled-checks:
        - appendAssign
        - argOrder
        - badCall
        - badCond
        - badLock
        - caseOrder
        - dupArg
        - dupBranchBody
        - dupCase
        - dupSubExpr
        - exitAfterDefer
        - mapKey
        - nilValReturn
        - offBy1
        - truncateCmp
        - weakCond
    depguard:
      # Each library stays behind the one package whose job it is.
      rules:
        kong:
          files: ["$all", "!**/cmd/postern/**", "!**/bench/**"]
          deny:
            - { pkg: github.com/alecthomas/kong, desc: flags belong in cmd/postern }
        huma:
          files: ["$all", "!**/httpapi/**"]
          deny:
            - { pkg: github.com/danielgtaylor/huma, desc: routes belong in httpapi }
        oidc:
          files: ["$all", "!$test", "!**/internal/auth/**"]
          deny:
            - { pkg: github.com/coreos/go-oidc, desc: tokens are checked in internal/auth }
        pgx:
          files:
            - $all
            - "!$test"
            - "!**/pgstore/**"
            - "!**/internal/migrate/**"
            - "!**/internal/pooler/**"
            - "!**/internal/testkit/**"
            - "!**/e2e/**"
            - "!**/bench/**"
            - "!**/examples/**"
          deny:
            - { pkg: github.com/jackc/pgx, desc: SQL belongs in pgstore }
        migrate:
          files: ["$all", "!**/internal/migrate/**"]
          deny:
            - { pkg: github.com/golang-migrate/migrate, desc: call internal/migrate }
        wazero:
          files: ["$all", "!$test", "!**/plugins/**"]
          deny:
            - { pkg: github.com/tetratelabs/wazero, desc: guests run in plugins }
        telemetry:
          files: ["$all", "!$test", "!**/internal/telemetry/**"]
          deny:
            - { pkg: github.com/prometheus/client_golang, desc: metrics belong in internal/telemetry }
            - { pkg: go.opentelemetry.io, desc: traces belong in internal/telemetry }
        core:
          files: ["**/internal/core/**", "!$test"]
          list-mode: strict
          allow: [$gostd]
        broker:
          files: ["**/internal/broker/**", "**/internal/chain/**", "**/internal/live/**", "!$test"]
          deny:
            - { pkg: net/http, desc: HTTP belongs in httpapi }
            - { pkg: database/sql, desc: SQL belongs in pgstore }
  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]
    rules:
      # unused does not know that the host calls //go:wasmexport functions.
      - { path: sdk/guest/go/, linters: [unused] }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
