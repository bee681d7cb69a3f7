apis:
  postern:
    root: ../../openapi/openapi.json
extends:
  - recommended-strict
rules:
  info-license: off # the project names none
  operation-4xx-response: off # /healthz and /readyz refuse nothing
  no-unused-components: off # it does not follow x-event-schema to StreamEvent
