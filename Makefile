# Narrow a run with, for example: make test PKG=./connectors/nats/ RUN=Conformance
PKG ?= ./...
RUN ?= .
SEED ?= 1

# Starts one throwaway RabbitMQ for all the test packages, installing it first if need be.
WITH_RABBITMQ := go run ./internal/testbroker/with --

QBRIDGE_TEST_PYTHON ?= /usr/bin/python3
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: help build test test-rabbitmq3 test-short soak lint fmt proton bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/qbridge
	go build -o bin/ ./cmd/qbridge

test: proton ## Run every test, on real brokers, with the race detector
	$(WITH_RABBITMQ) go test -race -vet=off -parallel 4 -timeout 15m -run '$(RUN)' $(PKG)

test-rabbitmq3: ## Run the RabbitMQ connector's tests on RabbitMQ 3.10
	go test -race -vet=off -parallel 4 -timeout 5m -run '$(RUN)' ./connectors/rabbitmq -release 3.10.8

test-short: ## Run the tests that need nothing installed
	go test -short -run '$(RUN)' $(PKG)

soak: ## Send 1,000,000 messages through 208 faults; SEED=2 picks others
	go test -count 1 -v -timeout 45m -run UnderFaults ./integration/faults -messages 1000000 -faults 208 -seed $(SEED)

bench: ## Measure against other bridges; ARGS=-h lists the options
	go run ./internal/bench $(ARGS)

lint: ## Run golangci-lint 2, which includes go vet
	golangci-lint run $(PKG)

fmt: ## Format the code and its imports
	golangci-lint fmt $(PKG)

proton: ## Install Debian's Qpid Proton for the AMQP 1.0 tests, if it is missing
	@$(QBRIDGE_TEST_PYTHON) -c 'import proton' 2>/dev/null || { \
		echo 'Installing python3-qpid-proton. QBRIDGE_TEST_PYTHON can name a Python that has it instead.'; \
		$(AS_ROOT) apt-get update -qq && $(AS_ROOT) apt-get install -qq --no-install-recommends python3-qpid-proton; }
