package core

import (
	"cmp"
	"fmt"
	"reflect"
)

// DefaultSettings returns those of a new path. The twin of the defaults of the tables destinations and sources.
func DefaultSettings(path Path) Settings {
	return Settings{
		DestinationSettings{new(int64), new(int64(86_400_000)), new(int64(600_000)), new(int64), new(int64), &FlowControl{}},
		SourceSettings{
			LeaseMillis: new(int64(30_000)), MaxDeliveries: new(int64(10)), Backoff: &Backoff{new(int64(1000)), new(int64(60_000))},
			DeadLetterTo: new(""), DeadLetterExpired: new(false), MaxInFlight: new(int64), MaxRate: new(0.0), Exclusive: new(false),
			GroupOnDead: new("continue"), Paused: new(false), Plugins: &[]PluginRef{},
		},
		IdleSettings{new(int64)},
		SubscriptionSettings{new(""), new(false), new("")},
	}.Of(path)
}

// Of clears the settings that a path of its kind does not have.
func (s Settings) Of(path Path) Settings {
	switch path.Kind() {
	case Queue:
		s.SubscriptionSettings = SubscriptionSettings{}
	case Topic:
		s.SubscriptionSettings, s.SourceSettings = SubscriptionSettings{}, SourceSettings{}
		if !path.Temporary() {
			s.IdleTimeoutMillis = nil
		}
	case Subscription:
		s.DestinationSettings = DestinationSettings{}
	}
	return s
}

// Over returns a struct of settings, with those that it leaves out taken from base.
func Over[S any](settings, base S) S {
	eachSetting(&settings, &base, func(own, other reflect.Value) {
		if own.IsZero() {
			own.Set(other)
		}
	})
	return settings
}

// Without returns a struct of settings, with those left out that are the same in base.
func Without[S any](settings, base S) S {
	eachSetting(&settings, &base, func(own, other reflect.Value) {
		if reflect.DeepEqual(own.Interface(), other.Interface()) {
			own.SetZero()
		}
	})
	return settings
}

func eachSetting[S any](a, b *S, f func(a, b reflect.Value)) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[S]()) {
		if !field.Anonymous {
			f(reflect.ValueOf(a).Elem().FieldByIndex(field.Index), reflect.ValueOf(b).Elem().FieldByIndex(field.Index))
		}
	}
}

// Over fills in the bound that a change leaves out, moving it if they would cross.
func (b Backoff) Over(old Backoff) (merged *Backoff, warning string) {
	const moved = "backoff.%s has moved from %d to %d, since min_ms cannot be above max_ms; name both to choose"
	low, high := *cmp.Or(b.MinMillis, old.MinMillis), *cmp.Or(b.MaxMillis, old.MaxMillis)
	switch {
	case low <= high:
	case b.MinMillis == nil:
		low, warning = high, fmt.Sprintf(moved, "min_ms", low, high)
	default:
		high, warning = low, fmt.Sprintf(moved, "max_ms", high, low)
	}
	return &Backoff{MinMillis: &low, MaxMillis: &high}, warning
}
