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

// End takes the kind of the step's failure, of which there are few, and its description. Both are "" if it had none.
func (s Span) End(errorType, description string) {
	if s.span == nil {
		return
	}
	if errorType != "" {
		s.span.SetAttributes(attribute.String("error.type", errorType))
		s.span.SetStatus(codes.Error, description)
	}
	s.span.End()
}

// operation is a kind of span, with its type and kind in OpenTelemetry's messaging conventions.
type operation struct {
	name, conventional string
	kind               trace.SpanKind
}

var (
	sendSpan    = operation{"send", "send", trace.SpanKindProducer}
	deliverSpan = operation{"deliver", "process", trace.SpanKindConsumer}
	pushSpan    = operation{"push", "send", trace.SpanKindClient}
)

// follow continues the trace of a message that has one.
func (t *Telemetry) follow(m *core.Message, op operation, path core.Path) Span {
	if t.tracer == nil || m.Traceparent == "" {
		return Span{Traceparent: m.Traceparent}
	}
	return t.start(m.Traceparent, op, path,
		attribute.String("messaging.message.id", m.ID.String()), attribute.Int("messaging.postern.delivery_count", m.DeliveryCount))
}

func (t *Telemetry) start(parent string, op operation, path core.Path, attributes ...attribute.KeyValue) Span {
	name, destination := string(path), string(path.Destination())
	if subscription, ok := strings.CutPrefix(name, destination+"/subscriptions/"); ok {
		attributes = append(attributes, attribute.String("messaging.destination.subscription.name", subscription))
	}
	if path.Temporary() {
		name, destination = "(temporary)", "(temporary)" // whoever knows its name may send to it
		attributes = append(attributes, attribute.Bool("messaging.destination.temporary", true), attribute.Bool("messaging.destination.anonymous", true))
	}
	carrier := propagation.MapCarrier{"traceparent": parent}
	ctx, span := t.tracer.Start(propagation.TraceContext{}.Extract(context.Background(), carrier), op.name+" "+name,
		trace.WithSpanKind(op.kind), trace.WithAttributes(attributes...), trace.WithAttributes(
			attribute.String("messaging.system", "postern"),
			attribute.String("messaging.operation.name", op.name),
			attribute.String("messaging.operation.type", op.conventional),
			attribute.String("messaging.destination.name", destination)))
	if !span.IsRecording() {
		return Span{Traceparent: parent}
	}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return Span{carrier["traceparent"], span}
}
