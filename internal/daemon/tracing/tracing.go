// Package tracing exports spans over OTLP/HTTP, as OpenTelemetry's standard variables ask. It sets
// nothing global, since a program that embeds the bridge may use OpenTelemetry itself.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/qbridge/qbridge/bridge"
)

const (
	// queueSize takes in a whole window, which a pipe can finish at once. The SDK's default would drop most of it.
	queueSize = bridge.MaxWindow

	// flushTimeout is how long a stopping process waits for the collector to take its last spans.
	flushTimeout = 2 * time.Second
)

// Exporter sends spans in the background, and drops those that it has no room for. A nil Exporter is off.
type Exporter struct {
	provider  *sdktrace.TracerProvider
	collector *collector
}

// Open returns nil unless the environment asks for spans. It connects to nothing.
func Open(service, instance string, log *slog.Logger) (*Exporter, error) {
	settings, err := readSettings(os.Getenv)
	if settings == nil {
		return nil, err
	}
	ctx := context.Background()
	process, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(semconv.ServiceName(service), semconv.ServiceInstanceID(instance)), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	var batching []sdktrace.BatchSpanProcessorOption
	if os.Getenv("OTEL_BSP_MAX_QUEUE_SIZE") == "" {
		batching = append(batching, sdktrace.WithMaxQueueSize(queueSize))
	}
	c := newCollector(settings, log)
	return &Exporter{sdktrace.NewTracerProvider(sdktrace.WithResource(process), sdktrace.WithBatcher(otlptrace.NewUnstarted(c), batching...)), c}, nil
}

// Provider returns nil if e is.
func (e *Exporter) Provider() trace.TracerProvider {
	if e == nil {
		return nil
	}
	return e.provider
}

// Close sends the last spans. It does not wait for a collector that is known to be down.
func (e *Exporter) Close() {
	if e == nil {
		return
	}
	if e.collector.failing.Load() {
		e.collector.hangUp()
	}
	defer e.collector.hangUp()
	defer time.AfterFunc(flushTimeout, e.collector.hangUp).Stop()
	_ = e.provider.Shutdown(context.Background()) // the collector logs what it loses
}
