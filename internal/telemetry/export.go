package telemetry

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/time/rate"
)

const serviceName = "mcp-guardian"

// newTracerProvider returns a provider for the exporters that the environment selects, or nil if there are none.
// The SDK reads the sampler, the span limits and the batch settings from the OTEL_* variables.
func newTracerProvider(
	ctx context.Context, version string, console io.Writer, log *slog.Logger,
) (*sdktrace.TracerProvider, error) {
	names := selectExporters(log)
	if len(names) == 0 {
		return nil, nil
	}
	logLimiter := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		logLimiter.Do(func() { log.Warn("OpenTelemetry reports a problem", "error", err) })
	}))
	options := []sdktrace.TracerProviderOption{
		sdktrace.WithResource(newResource(ctx, version, log)),
		sdktrace.WithIDGenerator(idGenerator{}),
	}
	// Each exporter has its own queue, so that an unreachable collector does not delay the console.
	// Shutdown follows this order. OTLP is last because it may run until the deadline.
	if slices.Contains(names, exporterConsole) {
		options = append(options, sdktrace.WithBatcher(consoleExporter{console}))
	}
	if slices.Contains(names, exporterOTLP) {
		exporter, err := newOTLPExporter(ctx, log)
		if err != nil {
			return nil, err
		}
		options = append(options, sdktrace.WithBatcher(exporter))
	}
	return sdktrace.NewTracerProvider(options...), nil
}

func newOTLPExporter(ctx context.Context, log *slog.Logger) (*otlptrace.Exporter, error) {
	protocol := selectProtocol(log)
	if err := normalizeEndpoint(protocol); err != nil {
		return nil, err
	}
	if protocol == protocolGRPC {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx) // reads the choice of protobuf or JSON from the environment
}

// newResource describes this process. It replaces invalid UTF-8 in values, which would make every export fail.
func newResource(ctx context.Context, version string, log *slog.Logger) *resource.Resource {
	detected, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", serviceName), attribute.String("service.version", version)),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		log.Warn("ignoring a malformed part of OTEL_RESOURCE_ATTRIBUTES", "error", err)
	}
	attributes := detected.Attributes()
	for i, pair := range attributes { // all values are strings
		attributes[i] = pair.Key.String(strings.ToValidUTF8(pair.Value.AsString(), "\uFFFD"))
	}
	return resource.NewWithAttributes(detected.SchemaURL(), attributes...)
}
