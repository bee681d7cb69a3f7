// Package abi holds the exports and the framing that filters and transforms share.
package abi

import (
	"bytes"
	"encoding/json"
)

// Config decodes and checks a plugin's config.
func Config[C any](data []byte) (config C, err error) {
	d := decoder(data)
	d.DisallowUnknownFields()
	if err := d.Decode(&config); err != nil {
		return config, err
	}
	if v, ok := any(&config).(interface{ Validate() error }); ok {
		err = v.Validate()
	}
	return config, err
}

func decoder(data []byte) *json.Decoder {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	return d
}
