package httpapi

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
)

var schemaReference = regexp.MustCompile(`"\$ref":"` + schemaPrefix + `(\w+)"`)

// settingsSchema returns the JSON Schema of a settings file, for editors: its part of the OpenAPI document, standing alone.
func settingsSchema(spec *huma.OpenAPI) ([]byte, error) {
	definitions := map[string]map[string]any{}
	for needed := []string{"SettingsFile"}; len(needed) > 0; needed = needed[1:] {
		if definitions[needed[0]] != nil {
			continue
		}
		text, err := json.Marshal(spec.Components.Schemas.Map()[needed[0]])
		if err != nil {
			return nil, err
		}
		for _, match := range schemaReference.FindAllSubmatch(text, -1) {
			needed = append(needed, string(match[1]))
		}
		var definition map[string]any
		if err := json.Unmarshal(schemaReference.ReplaceAll(text, []byte(`"$$ref":"#/$$defs/$1"`)), &definition); err != nil {
			return nil, err
		}
		if slices.Contains([]string{"QueueEntry", "TopicEntry", "SubscriptionEntry", "PluginEntry"}, needed[0]) {
			definition["type"] = []string{"object", "null"} // a bare name in YAML
		}
		definitions[needed[0]] = definition
	}
	root := definitions["SettingsFile"]
	delete(definitions, "SettingsFile")
	maps.Copy(root, map[string]any{
		"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Postern settings file", "$defs": definitions,
		"patternProperties": map[string]any{`^(x-|\$schema$)`: true},
	})
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(root)
	return []byte(text.String()), err
}
