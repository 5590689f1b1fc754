# Narrow a run with, for example: make test PKG=./connectors/nats/ RUN=Conformance
PKG ?= ./...
RUN ?= .

# Starts one throwaway RabbitMQ for all the test packages, installing it first if need be.
WITH_RABBITMQ := go run ./internal/testbroker/with --

.PHONY: help build test test-short lint fmt

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/qbridge
	go build -o bin/ ./cmd/qbridge

test: ## Run every test, on real brokers, with the race detector
	$(WITH_RABBITMQ) go test -race -vet=off -parallel 4 -timeout 15m -run '$(RUN)' $(PKG)

test-short: ## Run the tests that need nothing installed
	go test -short -run '$(RUN)' $(PKG)

lint: ## Run golangci-lint 2, which includes go vet
	golangci-lint run $(PKG)

fmt: ## Format the code and its imports
	golangci-lint fmt $(PKG)
