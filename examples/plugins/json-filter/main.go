// Json-filter keeps the messages whose JSON body has one of the given values in a field:
//
//	{"field": "repository.owner.login", "in": ["octocat", "github"]}
//
// A body that is not JSON, or lacks the field, is skipped. Numbers are compared exactly, whatever their size.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/big"
	"slices"
	"strconv"
	"strings"

	guest "github.com/postern/postern/sdk/guest/go"
	"github.com/postern/postern/sdk/guest/go/filter"
)

type config struct {
	// Field is a path of member names and array indices, joined by dots.
	Field string `json:"field"`
	In    []any  `json:"in"`
}

func (c config) Validate() error {
	if c.Field == "" || len(c.In) == 0 {
		return errors.New(`the config needs "field" and "in", as in {"field": "order.status", "in": ["paid"]}`)
	}
	for _, value := range c.In {
		switch value.(type) {
		case map[string]any, []any:
			return errors.New(`"in" takes strings, numbers, booleans and null`)
		}
	}
	return nil
}

func init() { filter.Register(keep) }

func main() {}

func keep(c config, m *guest.Message) (bool, error) {
	field := json.RawMessage(bytes.TrimPrefix(m.Body, []byte("\ufeff")))
	for step := range strings.SplitSeq(c.Field, ".") {
		if field = child(field, step); field == nil {
			return false, nil
		}
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(field))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return false, err
	}
	return slices.ContainsFunc(c.In, func(want any) bool { return equal(want, value) }), nil
}

// child returns an object's member or an array's element, or nil.
func child(parent json.RawMessage, step string) json.RawMessage {
	var members map[string]json.RawMessage
	if json.Unmarshal(parent, &members) == nil {
		return members[step]
	}
	var elements []json.RawMessage
	if i, err := strconv.Atoi(step); err == nil && json.Unmarshal(parent, &elements) == nil && i >= 0 && i < len(elements) {
		return elements[i]
	}
	return nil
}

func equal(want, got any) bool {
	a, aIsNumber := want.(json.Number)
	b, bIsNumber := got.(json.Number)
	if !aIsNumber || !bIsNumber {
		return want == got
	}
	x, xFits := new(big.Rat).SetString(a.String())
	y, yFits := new(big.Rat).SetString(b.String())
	return xFits && yFits && x.Cmp(y) == 0
}
