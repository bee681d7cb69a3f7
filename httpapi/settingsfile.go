package httpapi

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
	"github.com/postern/postern/internal/cron"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/selectors"
)

// fileReader reads a settings file one field at a time, so that each fault has its place.
type fileReader struct {
	registry
	setup *core.Setup
}

// nested reads a field that holds further entries.
type nested map[string]func(at jsontext.Pointer, value jsontext.Value) error

// readSettingsFile checks each entry by itself, and fills in its defaults.
func (r registry) readSettingsFile(data []byte) (*core.Setup, error) {
	f := fileReader{r, core.NewSetup()}
	if err := wire.CheckSyntax(data); err != nil {
		return nil, err
	}
	return f.setup, f.entry("", data, &settingsFile{}, nil, nested{
		"plugins": f.byName(f.plugin), "queues": f.byName(f.queue), "topics": f.byName(f.topic),
	})
}

// members calls each in the order of names. null stands for an empty object, as a bare name does in YAML.
func members(at jsontext.Pointer, object jsontext.Value, each func(at jsontext.Pointer, name string, value jsontext.Value) error) error {
	var all map[string]jsontext.Value
	if kind := object.Kind(); kind != '{' && kind != 'n' {
		return core.InFile(string(at), core.Errorf(core.Invalid, "it must be an object: names, each with a colon and its value"))
	} else if err := json.Unmarshal(object, &all); err != nil {
		return core.InFile(string(at), core.Errorf(core.Invalid, "%.300v", err))
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		place := at.AppendToken(name)
		if err := each(place, name, all[name]); err != nil {
			return core.InFile(string(place), err)
		}
	}
	return nil
}

func (f fileReader) byName(read func(jsontext.Pointer, jsontext.Value) error) func(jsontext.Pointer, jsontext.Value) error {
	return func(at jsontext.Pointer, object jsontext.Value) error {
		return members(at, object, func(at jsontext.Pointer, name string, value jsontext.Value) error {
			if err := core.CheckName(name); err != nil {
				return err
			}
			return read(at, value)
		})
	}
}

// entry reads an object into a struct, and calls check, unless that is nil, after each field.
func (f fileReader) entry(at jsontext.Pointer, object jsontext.Value, into any, check func() error, further nested) error {
	schema := f.resolve(f.of(into))
	return members(at, object, func(place jsontext.Pointer, name string, value jsontext.Value) error {
		switch {
		case value.Kind() == 'n' && schema.Properties[name] != nil, at == "" && name == "$schema":
			return nil
		case further[name] != nil:
			return further[name](place, value)
		case schema.Properties[name] == nil:
			return core.Errorf(core.Invalid, "unknown field %.100q; those here are %s", name, strings.Join(slices.Sorted(maps.Keys(schema.Properties)), ", "))
		}
		if err := f.field(schema, fmt.Appendf(nil, `{"%s":%s}`, name, value), into); err != nil || check == nil {
			return err
		}
		return check()
	})
}

// field does for an object with one field what huma does for a request.
func (f fileReader) field(schema *huma.Schema, object []byte, into any) error {
	tree, err := outline(object, true)
	if err != nil {
		return err
	}
	var result huma.ValidateResult
	if huma.Validate(f.registry, schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, tree, &result); len(result.Errors) > 0 {
		fault := result.Errors[0].(*huma.ErrorDetail) //nolint:errorlint // Validate gives nothing else
		return f.explainValue(fault.Location, f.schemaAt(schema, fault.Location), fault.Value)
	}
	if err := unmarshal(bytes.Clone(object), into); err != nil {
		return core.Errorf(core.Invalid, "%v", err)
	}
	return nil
}

func (f fileReader) plugin(at jsontext.Pointer, object jsontext.Value) error {
	var entry core.PluginEntry
	err := f.entry(at, object, &entry, nil, nil)
	f.setup.Plugins[at.LastToken()] = entry
	return err
}

// pathAt works since an entry's pointer is a slash and its path.
func pathAt(at jsontext.Pointer) core.Path { return core.Path(at[1:]) }

func (f fileReader) path(at jsontext.Pointer, object jsontext.Value, entry any, settings func() core.Settings) error {
	path, further := pathAt(at), nested{}
	if path.Temporary() {
		return core.Errorf(core.Invalid, "that is the name of a temporary destination; choose another")
	}
	if path.Kind() != core.Topic {
		further["push"] = f.push
	} else {
		further["subscriptions"] = f.byName(f.subscription)
	}
	if path.Kind() != core.Subscription {
		further["intakes"], further["schedules"] = f.byName(f.intake), f.byName(f.schedule)
	}
	err := f.entry(at, object, entry, func() error { return new(settings()).Check(path) }, further)
	s, defaults := settings(), core.DefaultSettings(path)
	if s.Backoff != nil {
		s.Backoff, _ = s.Backoff.Over(*defaults.Backoff)
	}
	f.setup.Paths[path] = core.Over(s, defaults)
	return err
}

func (f fileReader) queue(at jsontext.Pointer, object jsontext.Value) error {
	var e queueEntry
	return f.path(at, object, &e, func() core.Settings {
		return core.Settings{DestinationSettings: e.DestinationSettings, SourceSettings: e.SourceSettings, IdleSettings: e.IdleSettings}
	})
}

func (f fileReader) topic(at jsontext.Pointer, object jsontext.Value) error {
	var e topicEntry
	return f.path(at, object, &e, func() core.Settings { return core.Settings{DestinationSettings: e.DestinationSettings} })
}

func (f fileReader) subscription(at jsontext.Pointer, object jsontext.Value) error {
	var e subscriptionEntry
	err := f.path(at, object, &e, func() core.Settings {
		own := core.SubscriptionSettings{Selector: e.Selector, Alias: e.Alias}
		return core.Settings{SourceSettings: e.SourceSettings, IdleSettings: e.IdleSettings, SubscriptionSettings: own}
	})
	if err != nil || e.Selector == nil {
		return err
	}
	_, err = selectors.Parse(*e.Selector)
	return core.InFile(string(at)+"/selector", err)
}

func (f fileReader) push(at jsontext.Pointer, object jsontext.Value) error {
	var push core.PushSettings
	err := f.entry(at, object, (*core.PushEntry)(&push), func() error { return push.Check() }, nil)
	if err == nil && push.URL == nil {
		err = core.Errorf(core.Invalid, `"url" is needed`)
	}
	f.setup.Pushes[pathAt(at.Parent())] = core.Over(push, core.DefaultPush())
	return err
}

func namedAt(at jsontext.Pointer) core.Named {
	return core.Named{Destination: pathAt(at.Parent().Parent()), Name: at.LastToken()}
}

func (f fileReader) intake(at jsontext.Pointer, object jsontext.Value) error {
	var intake core.IntakeSettings
	err := f.entry(at, object, (*core.IntakeEntry)(&intake), func() error { return intake.CheckHeaders() }, nil)
	if err == nil && intake.Verify == "" {
		err = core.Errorf(core.Invalid, `"verify" is needed`)
	}
	f.setup.Intakes[namedAt(at)] = core.Over(intake, core.IntakeSettings{Headers: intake.Verify.Headers()})
	return err
}

func (f fileReader) schedule(at jsontext.Pointer, object jsontext.Value) error {
	schedule := core.DefaultSchedule()
	err := f.entry(at, object, (*core.ScheduleEntry)(&schedule), func() error {
		_, badTimes := cron.Parse(*cmp.Or(schedule.Cron, new("@daily")), *schedule.TimeZone)
		_, badMessage := wire.ParseScheduled(schedule.Message)
		return cmp.Or(badTimes, badMessage)
	}, nil)
	if err == nil && schedule.Cron == nil {
		err = core.Errorf(core.Invalid, `"cron" is needed`)
	}
	f.setup.Schedules[namedAt(at)] = schedule
	return err
}
