package wire

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

// An item of a map or stream body may name its JMS type, as {"int": 1} does. The body is stored
// as plain JSON, which is what most readers want, and core.Message.ItemTypes has a letter for each item.
const (
	itemLetters = "bsilfdcx"
	untyped     = '-'
)

var itemTypes = []string{"byte", "short", "int", "long", "float", "double", "char", "bytes"}

// eachItem calls f with each item of a compact map or stream body, and with the text that stands between it and the last.
func eachItem(body []byte, f func(between []byte, item jsontext.Value) (more bool)) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), lenient)
	_, err := decoder.ReadToken()
	for last := 0; err == nil; {
		if body[0] == '{' {
			_, _ = decoder.ReadValue() // a name, or else the end, which the next read meets again
		}
		var item jsontext.Value
		if item, err = decoder.ReadValue(); err == nil {
			end := int(decoder.InputOffset())
			if !f(body[last:end-len(item)], item) {
				return
			}
			last = end
		}
	}
}

// separateItemTypes checks the shape of m's map or stream body, and moves its items' types to ItemTypes.
func separateItemTypes(m *core.Message) (err error) {
	open, shape := byte('{'), "object"
	if m.BodyType == core.BodyStream {
		open, shape = '[', "array"
	}
	flat := m.Body[0] == open
	if flat && !bytes.ContainsAny(m.Body[1:], "{[") {
		return nil
	}
	var plain, letters []byte
	eachItem(m.Body, func(between []byte, item jsontext.Value) bool {
		var letter byte
		plain, letter, err = appendPlainItem(append(plain, between...), item)
		letters, flat = append(letters, letter), flat && letter != 0
		return flat && err == nil
	})
	switch {
	case err != nil:
		return core.At("the body", err)
	case !flat:
		return core.Errorf(core.Invalid, `a %s body must be a flat %s of strings, numbers, booleans, nulls and typed values such as {"int": 1}; `+
			"use body_type object for anything else", m.BodyType, shape)
	case bytes.ContainsAny(letters, itemLetters):
		plain = append(plain, m.Body[len(m.Body)-1])
		m.Body, m.ItemTypes = plain, string(letters)
	}
	return nil
}

// appendPlainItem returns the letter 0 for an item that is neither plain nor typed. The twin of fn.parse_item.
func appendPlainItem(b []byte, item jsontext.Value) (_ []byte, letter byte, err error) {
	if kind := item.Kind(); kind != '{' && kind != '[' {
		return append(b, item...), untyped, nil
	}
	i := slices.IndexFunc(itemTypes, func(name string) bool { return bytes.HasPrefix(item, []byte(`{"`+name+`":`)) })
	if i < 0 {
		return b, 0, nil
	}
	name := itemTypes[i]
	value := item[len(`{"":`)+len(name) : len(item)-1]
	if !value.IsValid(lenient) { // it has further members
		return b, 0, nil
	}
	text, notText := jsontext.AppendUnquote(nil, value)
	misfit := func() error { return core.Errorf(core.Invalid, "%.40s does not fit the type %s", string(value), name) }
	switch {
	case name == "char":
		if notText != nil || len(utf16.Encode([]rune(string(text)))) != 1 {
			err = misfit()
		}
		return append(b, value...), itemLetters[i], err
	case name == "bytes":
		data, bad := decodeBase64(text)
		if cmp.Or(notText, bad) != nil {
			err = misfit()
		}
		return append(base64.StdEncoding.AppendEncode(append(b, '"'), data), '"'), itemLetters[i], err
	case (name == "float" || name == "double") && slices.Contains([]string{`"NaN"`, `"Infinity"`, `"-Infinity"`}, string(value)):
		return append(b, value...), itemLetters[i], nil
	}
	p, err := number(name, strings.Trim(string(value), `"`))
	if n, whole := p.Value.(int64); whole {
		b = strconv.AppendInt(b, n, 10)
	} else if err == nil {
		b = appendDouble(b, p.Value.(float64))
	}
	return b, itemLetters[i], err
}

// appendTypedItems appends m's body with the types that its items were sent with.
func appendTypedItems(b []byte, m *core.Message, spill Spill) []byte {
	letters := m.ItemTypes
	eachItem(m.Body, func(between []byte, item jsontext.Value) (more bool) {
		b = append(b, between...)
		switch i := strings.IndexByte(itemLetters, letters[0]); {
		case i < 0:
			b = append(b, item...)
		case itemTypes[i] == "long":
			b = append(append(append(b, `{"long":"`...), item...), `"}`...)
		default:
			b = append(append(append(appendString(append(b, '{'), itemTypes[i]), ':'), item...), '}')
		}
		letters = letters[1:]
		b, more = spill(b)
		return more
	})
	return append(b, m.Body[len(m.Body)-1])
}
