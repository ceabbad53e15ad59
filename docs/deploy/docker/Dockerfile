# From the repository's root:
#   docker build -f docs/deploy/docker/Dockerfile --build-arg VERSION=$(git describe --tags --always) -t mcp-guardian .
FROM --platform=$BUILDPLATFORM golang:1.27-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY policies policies
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X mcp-guardian/internal/cli.version=$VERSION" -o /out/ ./cmd/mcp-guardian

# Not scratch or distroless: the gateway needs /bin/sh to run stdio servers.
FROM alpine:3
RUN adduser -D -H -u 10001 guardian && install -d -o guardian -g guardian -m 0700 /var/lib/mcp-guardian
COPY --from=build /out/mcp-guardian /usr/local/bin/
USER 10001:10001
# Every command finds guardian.yaml here.
WORKDIR /etc/mcp-guardian
VOLUME /var/lib/mcp-guardian
EXPOSE 8080 8081
ENTRYPOINT ["mcp-guardian"]
CMD ["serve", "--json"]
