package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/postern/postern/internal/core"
)

// wantsTracing reads the variables that the SDK leaves to programs. It reads the rest itself.
func wantsTracing(getenv func(string) string) (bool, error) {
	exporter := strings.ToLower(getenv("OTEL_TRACES_EXPORTER"))
	endpoint := cmp.Or(getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), getenv("OTEL_EXPORTER_OTLP_ENDPOINT"))
	protocol := cmp.Or(getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), getenv("OTEL_EXPORTER_OTLP_PROTOCOL"))
	switch {
	case strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && endpoint == "":
		return false, nil
	case exporter != "" && exporter != "otlp":
		return false, fmt.Errorf("OTEL_TRACES_EXPORTER is %q; set it to otlp or none", exporter)
	case strings.EqualFold(protocol, "grpc"):
		return false, fmt.Errorf("the OTLP protocol is %q; set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf, and the endpoint to the collector's HTTP port", protocol)
	}
	return true, nil
}

func (t *Telemetry) startTracing() error {
	if wanted, err := wantsTracing(os.Getenv); !wanted {
		return err
	}
	ctx := context.Background()
	// The environment comes last, so that OTEL_SERVICE_NAME wins.
	about, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "postern")),
		resource.WithHost(), resource.WithProcessPID(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return err
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return err
	}
	t.provider = sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(about))
	t.tracer = t.provider.Tracer("github.com/postern/postern")
	return nil
}

// Span is a step in a message's trace, or nothing if that step is not recorded.
type Span struct {
	// Traceparent is what to pass on: the span's own, or else its parent's.
	Traceparent string
	span        trace.Span
}

// End takes why the step failed, or "".
func (s Span) End(failure string) {
	if s.span == nil {
		return
	}
	if failure != "" {
		s.span.SetStatus(codes.Error, failure)
	}
	s.span.End()
}

// follow continues the trace of a message that has one.
func (t *Telemetry) follow(m *core.Message, operation string, kind trace.SpanKind, path core.Path) Span {
	if t.tracer == nil || m.Traceparent == "" {
		return Span{Traceparent: m.Traceparent}
	}
	return t.start(m.Traceparent, operation, kind, path,
		attribute.String("messaging.message.id", m.ID.String()), attribute.Int("messaging.postern.delivery_count", m.DeliveryCount))
}

func (t *Telemetry) start(parent, operation string, kind trace.SpanKind, path core.Path, attributes ...attribute.KeyValue) Span {
	name := string(path)
	if path.Temporary() {
		name = "(temporary)" // whoever knows its name may send to it
	}
	carrier := propagation.MapCarrier{"traceparent": parent}
	ctx, span := t.tracer.Start(propagation.TraceContext{}.Extract(context.Background(), carrier), operation+" "+name,
		trace.WithSpanKind(kind), trace.WithAttributes(attributes...), trace.WithAttributes(
			attribute.String("messaging.system", "postern"),
			attribute.String("messaging.operation.name", operation),
			attribute.String("messaging.destination.name", name)))
	if !span.IsRecording() {
		return Span{Traceparent: parent}
	}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return Span{carrier["traceparent"], span}
}
