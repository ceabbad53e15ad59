# run, test and build need only Go. The other targets install what they need into $(GUARDIAN_TOOLS).
export GUARDIAN_TOOLS ?= $(CURDIR)/.tools
export CGO_ENABLED := 0
# Property tests draw the same cases on every run. Set another seed to explore.
export RAPID_SEED ?= 1

# cmd/mcp-guardian/default.pgo makes a build compile every package again, so the tests and "make run" do not use it.
PGO ?= auto

# "make lint" runs go vet. In "go test" it would analyze every dependency again for each kind of build.
GO_TEST := go test -pgo=off -vet=off

TOOLS := $(GUARDIAN_TOOLS)
OPA := $(TOOLS)/bin/opa
REGAL := $(TOOLS)/bin/regal
GOLANGCI := $(TOOLS)/bin/golangci-lint

.PHONY: run build test test-race test-real lint fuzz bench pgo schema dist tools clean

run: PGO := off
run: build
	@cat examples/try.txt
	@exec bin/mcp-guardian serve --config examples/quickstart.yaml

build:
	go build -pgo=$(PGO) -o bin/ ./cmd/...

test:
	$(GO_TEST) -count=1 ./...

# The race detector needs a C compiler. The end-to-end tests then build the gateway with -race too.
# The default omits parsers and matchers, which start no goroutines; RACE_PACKAGES=./... runs everything.
RACE_PACKAGES ?= $(shell go list ./internal/... ./test | grep -Ev '/(dlp/(detect|match)|policy/(keyword|sql)|protocol/rawjson)$$')
RACE_FLAGS ?=
test-race:
	CGO_ENABLED=1 RAPID_CHECKS=20 $(GO_TEST) -race -count=1 -timeout 30m $(RACE_FLAGS) $(RACE_PACKAGES)

# Tests with other people's clients and servers. It needs Node.js 26, micromamba and Chromium.
test-real: tools
	$(GO_TEST) -count=1 -tags real -timeout 40m ./test/real/

# Nothing runs the Windows build, so it is compiled without optimization.
lint: $(GOLANGCI) $(OPA) $(REGAL)
	go mod tidy -diff
	go vet -pgo=off -tags real,bench ./...
	GOOS=windows go vet -pgo=off -gcflags='all=-N -l -dwarf=false' ./cmd/... ./internal/...
	$(GOLANGCI) run
	$(OPA) check --strict policies
	$(OPA) test --coverage --threshold 95 policies > /dev/null
	$(REGAL) lint policies

# For each target: a duration, or a number of inputs such as 2000x.
FUZZTIME ?= 10s
fuzz:
	@grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' internal | while IFS=': ' read -r file _ name; do \
		$(GO_TEST) -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x "./$$(dirname $$file)" || exit 1; \
	done

# BENCH picks workloads, and takes the flags in test/bench/bench_test.go: make bench BENCH='-only all'
RUN_BENCH := $(GO_TEST) -tags bench ./test/bench -timeout 2h -run '^$$' -bench Gateway -benchtime 1x -args
bench: build
	@GUARDIAN_BIN='$(CURDIR)/bin' $(RUN_BENCH) $(BENCH)

PGO_WORKLOADS := small,rows,source,list,events,structured,logs,base64,tiny-tools,tool-search,sql-rules,big-request
pgo:
	dir=$$(mktemp -d) && trap 'rm -r "$$dir"' EXIT && go build -pgo=off -trimpath -o "$$dir" ./cmd/... && \
		GUARDIAN_BIN="$$dir" $(RUN_BENCH) -only $(PGO_WORKLOADS) -duration 6s -profile "$$dir" && \
		rm "$$dir"/*.heap.pprof && go tool pprof -proto -output cmd/mcp-guardian/default.pgo "$$dir"/*.pprof

schema:
	go run -pgo=off ./cmd/mcp-guardian schema > docs/guardian.schema.json

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
DIST ?= dist

dist:
	scripts/dist '$(VERSION)' '$(DIST)' $(PLATFORMS)

tools: $(OPA) $(REGAL) $(TOOLS)/env/bin/valkey-server $(TOOLS)/npm/node_modules $(TOOLS)/fastmcp/bin/fastmcp \
	$(TOOLS)/databases/bin/postgres

$(OPA): go.mod
	GOBIN=$(@D) go install github.com/open-policy-agent/opa@$$(go list -m -f '{{.Version}}' github.com/open-policy-agent/opa)

$(REGAL): Makefile
	GOBIN=$(@D) go install github.com/open-policy-agent/regal@v0.42.0

$(GOLANGCI): Makefile
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0

$(TOOLS)/env/bin/valkey-server:
	micromamba create --yes --quiet --prefix $(TOOLS)/env --channel conda-forge opensearch=3.5 valkey-server nginx

$(TOOLS)/databases/bin/postgres:
	micromamba create --yes --quiet --prefix $(TOOLS)/databases --channel conda-forge postgresql=18 mysql-server=9.6

$(TOOLS)/fastmcp/bin/fastmcp:
	micromamba create --yes --quiet --prefix $(TOOLS)/fastmcp --channel conda-forge fastmcp=3.1

$(TOOLS)/npm/node_modules: test/real/package-lock.json
	mkdir -p $(@D) && cp test/real/package.json $< $(@D)
	cd $(@D) && npm ci --engine-strict --ignore-scripts --no-audit --no-fund

clean:
	rm -rf bin dist .tools
