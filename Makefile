# Narrow a run with, for example: make test PKG=./connectors/nats/ RUN=Conformance
PKG ?= ./...
RUN ?= .
SEED ?= 1
FUZZTIME ?= 2m

# Starts one throwaway RabbitMQ and one Kafka for all the test packages, installing them first if need be.
WITH_BROKERS := go run ./internal/testing/testbroker/with --

# The settings of a release. Each other set would compile every dependency once more.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath $(shell go env GOFLAGS)
RACE_TEST := env CGO_ENABLED=1 go test -race -vet=off -parallel 4

# The linter's cache records findings under the paths of the checkout that first made them. Shared with another checkout,
# it reports findings that a nolint comment has excused.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache

# Where .ci/tools unpacks promtool.
export PATH := $(PATH):$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/qbridge/prometheus/usr/bin

# A connector and its tests' flags, for each run of test-matrix.
MATRIX := 'rabbitmq -release 3.13.7' 'nats -release 2.10.29' 'nats -release 2.12.15' \
	'nats -leaf' 'nats -leaf -release 2.12.15' 'nats -max-bytes'

# The packages that have tests for test-apps.
APPS += ./connectors/amqp1
APPS += ./integration
APPS += ./connectors/ibmmq
APPS += ./connectors/msmq

# The packages that have tests for test-windows. Any other would refuse the flag -wine.
WINDOWS += ./internal/testing/testwine ./internal/daemon/winservice ./integration
WINDOWS += ./connectors/msmq ./connectors/msmq/internal/mqrt

# The packages that have code for Windows alone. Their tests are left out of the lint, since those need every dependency built again.
WINDOWS_ONLY = $(sort $(dir $(shell find . -name '*_windows.go')))

.PHONY: help build dist test test-rabbitmq3 test-matrix test-apps test-windows test-short soak soak-kafka fuzz lint fmt tools bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/qbridge
	go build -o bin/ ./cmd/qbridge

dist: ## Build the release packages in dist/, or only TARGETS="linux-amd64 linux-amd64-deb"
	packaging/dist $(TARGETS)

test: tools ## Run every test, on real brokers, with the race detector
	$(WITH_BROKERS) $(RACE_TEST) -timeout 20m -run '$(RUN)' $(PKG)

test-rabbitmq3: ## Run the RabbitMQ connector's tests on RabbitMQ 3.10
	$(RACE_TEST) -timeout 5m -run '$(RUN)' ./connectors/rabbitmq -release 3.10.8

test-matrix: ## Run the conformance suite on older brokers, through a leaf node, and with max_bytes required
	@failed=0; for run in $(MATRIX); do \
		echo "== $$run"; go test -count 1 -timeout 15m -parallel 4 -run Conformance ./connectors/$$run || failed=1; \
	done; go test -count 1 -run TestOlder ./connectors/nats -older || failed=1; exit $$failed

test-apps: tools ## Run the tests with other people's brokers and frameworks; needs Python and npm
	$(WITH_BROKERS) go test -count 1 -p 1 -parallel 4 -timeout 30m -run '$(if $(filter .,$(RUN)),^TestApp,$(RUN))' $(APPS) -apps

test-windows: ## Run the Windows program and its tests under Wine, installing that from Debian
	@.ci/windows-tools
	$(WITH_BROKERS) go test -count 1 -p 1 -parallel 2 -timeout 30m -run '$(if $(filter .,$(RUN)),^TestWindows,$(RUN))' $(WINDOWS) -wine

test-short: ## Run the tests that need nothing installed
	go test -short -run '$(RUN)' $(PKG)

soak: ## Send 2,000,000 messages through 500 faults; SEED=2 picks others
	go test -count 1 -v -timeout 45m -run UnderFaults ./integration/faults -messages 2000000 -faults 500 -seed $(SEED)

soak-kafka: tools ## Run the fault test with three Kafka nodes; SEED=2 picks other faults
	go test -count 1 -v -timeout 45m -run WithKafka ./integration/faults -kafka -messages 30000 -seed $(SEED)

fuzz: ## Run each fuzz target for FUZZTIME; PKG and RUN narrow it
	@failed=0; found=0; for dir in $$(go list -f '{{.Dir}}' $(PKG)); do \
		for target in $$(cat $$dir/*_test.go 2>/dev/null | sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' | grep -E '$(RUN)'); do \
			echo "== $$target in $$dir"; found=1; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s $$dir || failed=1; \
		done; \
	done; [ $$found = 1 ] || echo "No fuzz target matches." >&2; [ $$found$$failed = 10 ]

bench: ## Measure against other bridges; ARGS=-h lists the options
	go run ./tools/bench $(ARGS)

lint: ## Run golangci-lint 2, which includes go vet, and again for Windows where the code differs
	golangci-lint run $(PKG)
	GOOS=windows golangci-lint run --tests=false $(WINDOWS_ONLY)

fmt: ## Format the code and its imports
	golangci-lint fmt $(PKG)

tools: ## Install what the tests need and this machine lacks
	@.ci/tools
