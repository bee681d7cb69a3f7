package telemetry

import (
	"strings"
	"testing"
)

func TestTracingIsOffUnlessAnExporterIsAskedFor(t *testing.T) {
	t.Parallel()
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=x "
	for _, test := range []struct {
		variables, warning string
		on                 bool
	}{
		{variables: ""},
		{variables: "OTEL_SERVICE_NAME=x"},
		{variables: endpoint, on: true},
		{variables: "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=x", on: true},
		{variables: "OTEL_TRACES_EXPORTER=otlp", on: true},
		{variables: endpoint + "OTEL_TRACES_EXPORTER=none"},
		{variables: endpoint + "OTEL_SDK_DISABLED=TRUE"},
		{variables: "OTEL_TRACES_EXPORTER=zipkin", warning: "otlp or none"},
		{variables: endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", warning: "http/protobuf"},
		{variables: endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf", on: true},
	} {
		values := map[string]string{}
		for variable := range strings.FieldsSeq(test.variables) {
			name, value, _ := strings.Cut(variable, "=")
			values[name] = value
		}
		on, err := wantsTracing(func(name string) string { return values[name] })
		if on != test.on || (err != nil) != (test.warning != "") || (err != nil && !strings.Contains(err.Error(), test.warning)) {
			t.Errorf("%q gives %v, %v", test.variables, on, err)
		}
	}
}
