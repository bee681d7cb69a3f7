package: api
output: api.gen.go
generate:
  models: true
  client: true
output-options:
  name-normalizer: ToCamelCaseWithInitialisms
  skip-prune: true # keeps the stream's events
  overlay:
    path: released.overlay.yaml
