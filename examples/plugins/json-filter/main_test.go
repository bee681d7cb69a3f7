package main

import (
	"strings"
	"testing"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/filter"
)

func TestNumbersAreComparedByValue(t *testing.T) {
	for body, want := range map[string]bool{`{"n": 1e1}`: true, `{"n": 11}`: false, `{"n": "10"}`: false} {
		if keep, err := filter.Run(`{"field": "n", "in": [10]}`, &guest.Message{Body: []byte(body)}); keep != want || err != nil {
			t.Errorf("%s gave %v, %v", body, keep, err)
		}
	}
}

func TestABadConfigIsRefused(t *testing.T) {
	for config, want := range map[string]string{"": `needs "field"`, `{"path": "n"}`: `unknown field "path"`} {
		if _, err := filter.Run(config, &guest.Message{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", config, err, want)
		}
	}
}
