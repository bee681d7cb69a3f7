apis:
  postern:
    root: ../../openapi/openapi.json
extends:
  - recommended-strict
