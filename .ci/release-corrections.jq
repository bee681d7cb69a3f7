# Where the release's OpenAPI document misdescribed the release. .ci/api corrects it before comparing.

# A request may leave low out.
.components.schemas.Marks.required -= ["low"]

# A quoted long has 64 bits.
| .components.schemas.TypedNumber.properties.long.format = "int64"
