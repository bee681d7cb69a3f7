package wire

import (
	"bytes"
	"mime"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/core"
)

const (
	// FormType is what curl -d sends, whatever the data is.
	FormType = "application/x-www-form-urlencoded"
	// PropertiesHeader carries the properties of a message that is a raw HTTP body.
	PropertiesHeader = "Postern-Properties"

	jsonType = "application/json"
)

// MediaType returns a Content-Type's name and charset in lower case.
func MediaType(contentType string) (name, charset string) {
	if contentType == "" || contentType == jsonType || contentType == FormType {
		return contentType, ""
	}
	name, parameters, _ := mime.ParseMediaType(contentType) // gives the name even if a parameter is faulty
	if name == "" {
		return contentType, ""
	}
	return name, strings.ToLower(parameters["charset"])
}

// IsJSON takes a name from MediaType.
func IsJSON(mediaType string) bool {
	return mediaType == jsonType || mediaType == "text/json" || strings.HasSuffix(mediaType, "+json")
}

// SetContent gives m an exact copy of a raw HTTP body, whose Content-Type decides its type.
func SetContent(m *core.Message, contentType string, body []byte) error {
	name, charset := MediaType(contentType)
	return SetContentAs(m, contentBodyType(name, charset, body), contentType, body)
}

// SetContentAs is SetContent for a sender who has named the body's type.
func SetContentAs(m *core.Message, bodyType core.BodyType, contentType string, body []byte) error {
	// The form type says that curl was used, and nothing about the body.
	if name, _ := MediaType(contentType); name != FormType {
		m.ContentType = contentType
	}
	if bodyType != core.BodyObject {
		return SetRawBody(m, bodyType, body)
	}
	if err := CheckSyntax(TrimBOM(body)); err != nil {
		return core.Errorf(core.Malformed, "%v; to carry it unread, send Content-Type: application/octet-stream, or add ?body_type=bytes", err)
	}
	m.BodyType, m.Body = bodyType, bytes.Clone(body)
	return nil
}

func contentBodyType(mediaType, charset string, body []byte) core.BodyType {
	isText := mediaType == FormType || strings.HasPrefix(mediaType, "text/")
	switch {
	case len(body) == 0:
		return core.BodyNone
	case IsJSON(mediaType):
		return core.BodyObject
	case isText && (charset == "" || charset == "utf-8" || charset == "utf8" || charset == "us-ascii"):
		return core.BodyText
	}
	return core.BodyBytes
}

// ParsePropertiesHeader reads the values of PropertiesHeader, of which there may be none.
func ParsePropertiesHeader(values []string) ([]core.Property, error) {
	if len(values) > 1 {
		return nil, core.Errorf(core.Invalid, "there are %d %s headers; put all the properties in one", len(values), PropertiesHeader)
	}
	if len(values) == 0 || values[0] == "" {
		return nil, nil
	}
	if !utf8.ValidString(values[0]) {
		return nil, core.Errorf(core.Malformed, `%s: invalid UTF-8, as when fetch or Python sends a header in Latin-1; `+
			`write what is beyond ASCII with JSON's \u escapes, such as "Malm\u00f6"`, PropertiesHeader)
	}
	properties, err := ParseProperties([]byte(values[0]))
	return properties, core.At(PropertiesHeader, err)
}
