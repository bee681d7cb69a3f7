# Programs index the exported `paths` type, so it keeps the shape that it was released with.
.paths[][] |= (
  (.responses[] | select(.content["text/event-stream"]) | .content[]) |= {schema: .["x-event-schema"]}
  | if .operationId | startswith("sendRaw") then .requestBody.content |= . + {"*/*": .["application/octet-stream"]} else . end
  | if .operationId == "checkSelector" then .requestBody.required = true else . end
)
