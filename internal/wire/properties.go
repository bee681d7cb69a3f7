package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/internal/core"
)

var integerBits = map[string]int{"byte": 8, "short": 16, "int": 32, "long": 64}

// ParseProperties reads a JSON object of properties.
func ParseProperties(data []byte) (properties []core.Property, err error) {
	err = scan(data, func(s *scanner) (err error) {
		properties, err = s.properties()
		return err
	})
	return properties, err
}

func (s *scanner) properties() ([]core.Property, error) {
	var properties []core.Property
	names := 0
	err := s.object("properties", func(name string) error {
		if names++; names > core.MaxProperties {
			return core.Errorf(core.Invalid, "there are more than %d properties; move some to the body", core.MaxProperties)
		}
		if s.null() {
			return nil
		}
		p, err := s.property()
		if err != nil {
			return core.At(fmt.Sprintf("property %.100q", name), err)
		}
		if p.Name = name; properties == nil {
			properties = make([]core.Property, 0, 4)
		}
		properties = append(properties, p)
		return nil
	})
	return properties, err
}

func (s *scanner) property() (p core.Property, err error) {
	switch kind := s.decoder.PeekKind(); kind {
	case '"':
		p.Value, err = s.text("it")
		return p, err
	case 't', 'f':
		_, err = s.decoder.ReadToken()
		return core.Property{Value: kind == 't'}, err
	case '0':
		value, err := s.value()
		if err != nil {
			return p, err
		}
		if bytes.ContainsAny(value, ".eE") {
			return number("double", string(value))
		}
		return number("long", string(value))
	case '{':
		err = s.object("it", func(jmsType string) error {
			if p.Value != nil {
				return errPropertyShape
			}
			value, err := s.value()
			if err != nil {
				return err
			}
			// A quoted number spares JavaScript its rounding.
			if value.Kind() == '"' {
				value = value[1 : len(value)-1]
			}
			p, err = number(jmsType, string(value))
			return err
		})
		if err != nil || p.Value != nil {
			return p, err
		}
	}
	return p, errPropertyShape
}

var errPropertyShape = core.Errorf(core.Invalid,
	`it must be a string, a boolean, a number, or a number with its type, such as {"int": 1}; nested values belong in the body`)

func number(jmsType, text string) (core.Property, error) {
	var p core.Property
	if jmsType != "long" && jmsType != "double" {
		p.Type = jmsType
	}
	bits, exact := integerBits[jmsType]
	if !exact && jmsType != "float" && jmsType != "double" {
		return p, errPropertyShape
	}
	var err error
	if exact {
		p.Value, err = core.ParseInteger(text, bits)
	} else {
		var f float64
		f, err = strconv.ParseFloat(text, 64)
		if jmsType == "float" && math.IsInf(float64(float32(f)), 0) {
			err = strconv.ErrRange
		}
		p.Value = f
	}
	if err != nil || !json.Valid([]byte(text)) {
		return p, core.Errorf(core.Invalid, "%.40s does not fit the type %s", text, jmsType)
	}
	return p, nil
}

// AppendProperties appends properties as a JSON object. With typed, every
// number names its JMS type.
func AppendProperties(b []byte, properties []core.Property, typed bool) []byte {
	b = append(b, '{')
	for i, p := range properties {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(appendString(b, p.Name), ':')
		switch v := p.Value.(type) {
		case string:
			b = appendString(b, v)
		case bool:
			b = strconv.AppendBool(b, v)
		case int64:
			switch {
			case !typed:
				b = strconv.AppendInt(b, v, 10)
			case p.Type == "":
				b = fmt.Appendf(b, `{"long":"%d"}`, v)
			default:
				b = fmt.Appendf(b, `{%q:%d}`, p.Type, v)
			}
		case float64:
			switch {
			case !typed:
				b = appendDouble(b, v)
			case p.Type == "":
				b = append(appendDouble(append(b, `{"double":`...), v), '}')
			default:
				b = append(appendDouble(append(b, `{"float":`...), v), '}')
			}
		}
	}
	return append(b, '}')
}

// appendDouble always writes a fraction or an exponent, which marks the type.
func appendDouble(b []byte, f float64) []byte {
	format := byte('f')
	if abs := math.Abs(f); abs != 0 && (abs < 1e-6 || abs >= 1e21) {
		format = 'e'
	}
	start := len(b)
	b = strconv.AppendFloat(b, f, format, -1, 64)
	if !bytes.ContainsAny(b[start:], ".e") {
		b = append(b, ".0"...)
	}
	return b
}

func appendString[Text ~string | ~[]byte](b []byte, text Text) []byte {
	b, _ = jsontext.AppendQuote(b, text) // fails only on bad UTF-8, which it replaces
	return b
}
