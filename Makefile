# One set of flags for every build, so that all share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath $(filter-out -trimpath,$(GOFLAGS))
# golangci-lint's cache names files by their full path, so checkouts cannot share one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

BINARY := velero-plugin-for-hypershift
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
# The names that people type. The binary spells its help and its remedies as it was called.
SHORT_NAMES := hcpdr kubectl-hcpdr oc-hcpdr
# kubectl and oc run these to complete a plugin's arguments.
COMPLETERS := kubectl_complete-hcpdr oc_complete-hcpdr
# Where make install puts the binary: by default, where go install would.
BINDIR ?= $(or $(shell go env GOBIN),$(firstword $(subst :, ,$(shell go env GOPATH)))/bin)
# Modules of our own code below the top one. The others in test/tools only pin versions.
NESTED := $(sort $(dir $(wildcard deploy/mkimage/*.go test/tools/*/*.go)))
# The flags of test/cluster/clusterapi.go, so that Cluster API is compiled only once.
LINT_FLAGS_test/tools/cluster-api/ := $(foreach host,k8s.io sigs.k8s.io github.com google.golang.org,'-gcflags=$(host)/...=-N -l -dwarf=false')
FUZZTIME ?= 30s
# An end-to-end test mostly waits, so more run at once than there are cores.
# go test's cache cannot see that they build the plugin, hence -count.
E2E := go test -tags e2e -vet=off -count=1 -timeout 40m -p 2 -parallel $(or $(PARALLEL),4)
# The real node needs the machine to itself, or its probes and elections time out.
OFF_THE_NODE = $(filter-out %/test/node,$(shell go list -tags e2e ./test/...))
# The tests in which Velero's version shows most.
BY_VERSION := RoundTrip|BesideItsLiveCluster|HealthySnapshots|DeletedInMidBackupIs|DeletedInMidBackupAre|SnapshotsOfTwoClusters

.DEFAULT_GOAL := help
.PHONY: help build install test test-unit test-e2e lint demo bench fuzz

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/velero-plugin-for-hypershift
	go build -ldflags '-X github.com/hcp-dr/$(BINARY)/internal/version.Version=$(VERSION)' -o bin/$(BINARY) .

install: build $(addprefix bin/,$(COMPLETERS)) ## Install the binary in BINDIR, also as hcpdr and as a plugin of kubectl and oc
	mkdir -p '$(BINDIR)'
	install -m 755 bin/$(BINARY) '$(BINDIR)/$(BINARY)'
	$(foreach name,$(SHORT_NAMES),ln -sf $(BINARY) '$(BINDIR)/$(name)' &&) true
	install -m 755 $(addprefix bin/,$(COMPLETERS)) '$(BINDIR)'

%_complete-hcpdr: Makefile
	mkdir -p $(@D)
	printf '#!/bin/sh\nexec %s hcpdr __complete "$$@"\n' $(notdir $*) > $@
	chmod 755 $@

test: test-unit ## Run every test, then some again on Velero 1.14 and schemaless CRDs
	$(E2E) $(OFF_THE_NODE)
	$(E2E) ./test/node
	E2E_VELERO=1.14 E2E_CRDS= $(E2E) -run '$(BY_VERSION)' ./test/e2e

test-unit: ## Run the tests that need no cluster
	go test -vet=off ./...

test-e2e: ## Run the end-to-end tests; RUN=regexp picks some, E2E_VELERO=1.14 and E2E_RACE=1 vary them
	$(E2E) -run '$(RUN)' $(OFF_THE_NODE)
	$(E2E) -run '$(RUN)' ./test/node

lint: ## Run golangci-lint 2.12.2, which must be on PATH and includes go vet
	$(foreach module,. $(NESTED),(cd $(module) && GOFLAGS="$$GOFLAGS $(LINT_FLAGS_$(module))" golangci-lint run --allow-parallel-runners ./...) &&) true

demo: ## Protect a hosted cluster, and restore it without the plugin and with it, on a local cluster
	@echo 'Building the demo. The first run also compiles Velero, which takes several minutes.'
	@(seconds=0; while sleep 1 && kill -0 $$$$ 2>/dev/null; do \
		[ $$(((seconds += 1) % 20)) -ne 0 ] || echo "  building the demo ($${seconds}s so far)"; \
	done) & go build -o bin/demo ./test/demo
	@bin/demo

bench: ## Measure the plugin's cost against Velero alone
	go test -tags e2e -run '^$$' -bench . -benchtime 1x -timeout 90m -p 1 ./test/...

fuzz: ## Run each fuzz test for FUZZTIME
	@for package in $$(go list ./internal/... ./pkg/...); do \
		for name in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 0 $$package || exit; \
		done; \
	done

-include deploy/release.mk
