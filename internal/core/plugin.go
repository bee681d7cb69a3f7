package core

import (
	"bytes"
	"encoding/json"
	"time"
)

// PluginRef is how a source or a consumer names a plugin.
type PluginRef struct {
	Name   string          `json:"name" example:"redact" doc:"The plugin's name."`
	Config json.RawMessage `json:"config,omitempty" doc:"Any JSON, handed to the plugin before its first message."`
}

// CheckPluginRefs refuses a list of plugins that is over a limit.
func CheckPluginRefs(refs []PluginRef) error {
	if len(refs) > MaxPlugins {
		return Errorf(Invalid, "%d plugins are named; the limit is %d", len(refs), MaxPlugins)
	}
	for _, ref := range refs {
		if err := CheckName(ref.Name); err != nil {
			return At("plugins", err)
		}
		if len(ref.Config) > MaxConfigBytes {
			return Errorf(TooLarge, "the config of plugin %s is over %d bytes", ref.Name, MaxConfigBytes)
		}
		if len(ref.Config) > 0 && !json.Valid(ref.Config) {
			return Errorf(Malformed, `the config of plugin %s is not JSON; write it as %[1]s:{"field":"value"}`, ref.Name)
		}
		if nestedBeyond(MaxConfigDepth, ref.Config) {
			return Errorf(Invalid, "the config of plugin %s is nested more than %d deep", ref.Name, MaxConfigDepth)
		}
	}
	return nil
}

// nestedBeyond measures valid JSON. A config is shown inside larger documents,
// which must stay within the depth that JSON libraries take.
func nestedBeyond(limit int, value []byte) bool {
	if len(value) <= 2*limit {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	for depth := 0; depth <= limit; {
		switch token, err := decoder.Token(); {
		case err != nil:
			return false
		case token == json.Delim('[') || token == json.Delim('{'):
			depth++
		case token == json.Delim(']') || token == json.Delim('}'):
			depth--
		}
	}
	return true
}

// Plugin describes a stored module.
type Plugin struct {
	Name      string    `json:"name" example:"redact" doc:"What sources and consumers call it."`
	SHA256    string    `json:"sha256" example:"9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08" doc:"The module's digest, in hexadecimal."`
	Size      int64     `json:"size" example:"18204" doc:"The module's length in bytes."`
	Filter    bool      `json:"filter" doc:"Whether it exports postern_filter."`
	Transform bool      `json:"transform" example:"true" doc:"Whether it exports postern_transform."`
	UpdatedAt time.Time `json:"updated_at" doc:"When it was last uploaded."`
	Warning   string    `json:"warning,omitempty" doc:"Set by a PUT whose module refuses a source's config. The Postern-Warning header has it too."`
}

// PluginCall says which instance of a module a message may run in.
type PluginCall struct {
	Name   string
	SHA256 string
	Config string // JSON, or empty
	Scope  string // the source and caller; instances are never shared between scopes
	Log    func(PluginLog)
}

// PluginLog is a line that a guest logged.
type PluginLog struct {
	Level string `json:"level" enum:"debug,info,warn,error" doc:"How serious it is."`
	Text  string `json:"text" example:"redacted 2 fields" doc:"The line, without control characters."`
}

// PluginLimits bounds what guests may use. Zero takes the default.
type PluginLimits struct {
	Time        time.Duration // for one message
	Memory      int64         // bytes, for one instance
	TotalMemory int64         // bytes, for all instances
}

// NoPlugin is the error for a name that no plugin has.
func NoPlugin(code Code, name string) error {
	return Errorf(code, "there is no plugin %s; check the name, or upload it with PUT /v1/plugins/%[1]s", name)
}
