package core

// Setup is what a settings file declares, or the same of a database.
type Setup struct {
	Plugins   map[string]PluginEntry
	Paths     map[Path]Settings
	Pushes    map[Path]PushSettings
	Intakes   map[Named]IntakeSettings
	Schedules map[Named]ScheduleSettings
}

// NewSetup returns one with nothing in it.
func NewSetup() *Setup {
	return &Setup{map[string]PluginEntry{}, map[Path]Settings{}, map[Path]PushSettings{}, map[Named]IntakeSettings{}, map[Named]ScheduleSettings{}}
}

// Named is an intake or a schedule.
type Named struct {
	Destination Path
	Name        string
}

// PluginEntry is a plugin in a settings file.
type PluginEntry struct {
	File   string `json:"file,omitempty" doc:"The module's path, from the settings file's folder. postern apply reads it, and sends sha256 and module in its place."`
	SHA256 string `json:"sha256,omitempty" pattern:"^[0-9a-f]{64}$" doc:"The module's digest. Alone, it says that the gateway must have that module already."`
	Module []byte `json:"module,omitempty" doc:"The module, in base64."`
}

// SourceEntry is what queues and subscriptions share in a settings file.
type SourceEntry struct {
	SourceSettings
	IdleSettings
	Push *PushEntry `json:"push,omitempty" doc:"Its push."`
}

// DestinationEntry is what queues and topics have there beside their settings.
type DestinationEntry struct {
	Intakes   map[string]IntakeEntry   `json:"intakes,omitempty" doc:"Its intakes, by name."`
	Schedules map[string]ScheduleEntry `json:"schedules,omitempty" doc:"Its schedules, by name."`
}

// These have names of their own for the sake of their schemas, which lack the fields that a PUT ignores.
type (
	PushEntry     PushSettings
	IntakeEntry   IntakeSettings
	ScheduleEntry ScheduleSettings
)

// KeptHeader stands in a settings file for the stored value of a push's header, which is never shown.
const KeptHeader = "(unchanged)"

// DefaultPush is a push's settings before its first PUT.
func DefaultPush() PushSettings {
	return PushSettings{Concurrency: new(int64(16)), TimeoutMillis: new(int64(30_000)), Headers: map[string]string{}, Format: AsMessage}
}

// FileError is a fault at one place in a settings file.
type FileError struct {
	Pointer string // a JSON Pointer. That of a queue, a push and so on is a slash and its path
	Err     error
}

func (e *FileError) Error() string { return e.Pointer + ": " + e.Err.Error() }

func (e *FileError) Unwrap() error { return e.Err }

// InFile puts err, unless it is nil or has a place already, at a pointer.
func InFile(pointer string, err error) error {
	if _, placed := err.(*FileError); placed || err == nil { //nolint:errorlint // only the outermost counts
		return err
	}
	return &FileError{pointer, err}
}
