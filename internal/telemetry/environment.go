package telemetry

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
)

// The supported values of OTEL_TRACES_EXPORTER.
const (
	exporterOTLP    = "otlp"
	exporterConsole = "console"
	exporterNone    = "none"
)

// The supported values of OTEL_EXPORTER_OTLP_PROTOCOL.
const (
	protocolProtobuf = "http/protobuf"
	protocolJSON     = "http/json"
	protocolGRPC     = "grpc"
)

// getVariable returns an environment variable in lower case, because enum values are case-insensitive.
func getVariable(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// selectOTLPVariable returns the name of the variable that sets option:
// the one for traces if it is set, else the one for all signals.
func selectOTLPVariable(option string) string {
	if name := "OTEL_EXPORTER_OTLP_TRACES_" + option; getVariable(name) != "" {
		return name
	}
	return "OTEL_EXPORTER_OTLP_" + option
}

func isBaggageEnabled() bool {
	return strings.Contains(cmp.Or(getVariable("OTEL_PROPAGATORS"), "baggage"), "baggage")
}

// selectExporters returns the names of the exporters to start. The OpenTelemetry specification
// requires that an unrecognized enum value is logged and ignored.
func selectExporters(log *slog.Logger) []string {
	if getVariable("OTEL_SDK_DISABLED") == "true" {
		return nil
	}
	var names []string
	for item := range strings.SplitSeq(getVariable("OTEL_TRACES_EXPORTER"), ",") {
		switch name := strings.TrimSpace(item); name {
		case "":
		case exporterOTLP, exporterConsole, exporterNone:
			names = append(names, name)
		default:
			log.Warn("ignoring a value of OTEL_TRACES_EXPORTER: expected otlp, console or none", "value", name)
		}
	}
	if len(names) == 0 && getVariable(selectOTLPVariable("ENDPOINT")) != "" {
		return []string{exporterOTLP}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == exporterNone })
}

func selectProtocol(log *slog.Logger) string {
	name := selectOTLPVariable("PROTOCOL")
	switch protocol := getVariable(name); protocol {
	case protocolProtobuf, protocolJSON, protocolGRPC:
		return protocol
	case "":
	default:
		log.Warn("ignoring "+name+": expected http/protobuf, http/json or grpc", "value", protocol)
	}
	return protocolProtobuf
}

// normalizeEndpoint gives a gRPC endpoint of the form host:port a scheme, in the process's environment.
// The SDK reads the variable as a URL, and exports to its default endpoint if that fails.
// It returns an error for an HTTP endpoint without a scheme.
func normalizeEndpoint(protocol string) error {
	name := selectOTLPVariable("ENDPOINT")
	endpoint := getVariable(name)
	switch {
	case endpoint == "", strings.HasPrefix(endpoint, "http://"), strings.HasPrefix(endpoint, "https://"):
		return nil
	case protocol != protocolGRPC:
		return fmt.Errorf("%s must start with http:// or https://, unless OTEL_EXPORTER_OTLP_PROTOCOL is grpc", name)
	case strings.Contains(endpoint, "/"): // a gRPC target, such as dns:///collector:4317
		return nil
	case getVariable(selectOTLPVariable("INSECURE")) == "true":
		return os.Setenv(name, "http://"+endpoint)
	}
	return os.Setenv(name, "https://"+endpoint)
}
