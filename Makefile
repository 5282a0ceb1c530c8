# `make install` puts neap in $(PREFIX)/bin.
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)
# The seeds of `make storm`.
SEEDS ?= 0..2000

NATS = NEAP_NATS_SERVER=$${NEAP_NATS_SERVER:-$$(deploy/get-nats.sh)} && export NEAP_NATS_SERVER
TARGET = $(or $(CARGO_TARGET_DIR),target)
NEAP = $(TARGET)/release/neap
PYTHON_TOOLS = .tools/python/installed
WEB_TOOLS = tests/dashboard/node_modules/.package-lock.json

.PHONY: build dev-build demo install deb test test-rust test-python test-dashboard test-cgroup2 test-neighbour test-parallel test-slurm test-clients test-upgrade storm chaos mutants lint audit bench bench-neighbour

build:
	cargo build --release --locked

# The demo and the tests share this build. It names the whole workspace, as `cargo test` does, so that the features agree.
dev-build:
	cargo build --workspace --bins --examples --locked

demo: dev-build
	@$(NATS) && deploy/demo.sh $(TARGET)/debug/neap

install: build
	install -D $(NEAP) "$(PREFIX)/bin/neap"
	@command -v nats-server >/dev/null || [ -x "$(PREFIX)/bin/nats-server" ] || \
		{ server=$$(deploy/get-nats.sh) && install -v "$$server" "$(PREFIX)/bin/nats-server"; }

deb: build
	@deploy/build-deb.sh $(NEAP) $(TARGET)/deb

test: test-rust test-python test-dashboard

# The tests spend most of their time waiting for processes, so run more of them than there are cores.
test-rust: dev-build
	deploy/get-nats.sh cli >/dev/null || true
	tests/get-prometheus.sh >/dev/null || true
	tests/get-registry.sh >/dev/null || true
	$(NATS) && RUST_TEST_THREADS=$${RUST_TEST_THREADS:-4} cargo test --workspace --locked $(ARGS)

test-python: dev-build $(PYTHON_TOOLS)
	$(NATS) && tests/python.sh $(TARGET)/debug/neap

$(PYTHON_TOOLS): messages/python/tools.txt
	python3 -m venv $(@D) && $(@D)/bin/pip install --quiet --disable-pip-version-check -r $< && touch $@

test-dashboard: dev-build
	$(NATS) && if [ -n "$$CI" ] || { command -v npm && command -v "$${CHROMIUM:-/usr/bin/chromium}"; } >/dev/null; then \
		$(MAKE) $(WEB_TOOLS) && NEAP_PROGRAM=$(abspath $(TARGET)/debug/neap) node --test --test-concurrency=1 tests/dashboard/*.test.js; \
	else echo "SKIPPED the dashboard's tests: they need npm and Chromium"; fi

$(WEB_TOOLS): tests/dashboard/package-lock.json
	npm ci --silent --prefix tests/dashboard

test-cgroup2:
	$(NATS) && tests/cgroup2/run.sh

test-neighbour:
	cargo build --workspace --bins --locked --profile optimised
	$(NATS) && NEAP_PROGRAM=$(TARGET)/optimised/neap tests/neighbour/run.sh test $(ARGS)

test-parallel: dev-build
	$(NATS) && NEAP_PARALLEL_PROGRAMS=$$(tests/parallel/get-programs.sh) cargo test --workspace --locked --test parallel -- $(ARGS)

test-slurm: dev-build $(PYTHON_TOOLS)
	$(NATS) && tests/slurm/run.sh $(TARGET)/debug/neap $(ARGS)

test-clients: dev-build
	$(NATS) && tests/clients/run.sh $(TARGET)/debug/neap $(ARGS)

test-upgrade:
	$(NATS) && tests/upgrade/run.sh $(ARGS)

storm:
	NEAP_SEEDS=$(SEEDS) cargo test --workspace --locked --profile optimised --test cluster -- storm::

chaos: dev-build
	$(NATS) && cargo test --workspace --locked --test chaos -- $(ARGS)

mutants:
	tests/mutants.sh

lint: $(PYTHON_TOOLS) $(WEB_TOOLS)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --test chaos --test parallel --test upgrade --locked -- -D warnings
	shellcheck .ci/run deploy/*.sh deploy/deb/* deploy/host/*.sh tests/*.sh tests/bench/peers/*.sh tests/cgroup2/run.sh tests/cgroup2/init tests/neighbour/*.sh tests/parallel/*.sh tests/slurm/*.sh tests/slurm/cases/*.sh tests/clients/*.sh tests/clients/nextflow tests/clients/native/*.sh tests/bench/pipeline/*.sh messages/python/examples/*.sh tests/upgrade/*.sh
	cd messages/python && PATH="$(CURDIR)/.tools/python/bin:$$PATH" && ruff check --config pyproject.toml . ../../tests && ruff format --config pyproject.toml --check . ../../tests && mypy
	tests/dashboard/node_modules/.bin/eslint --config tests/dashboard/eslint.config.js services/admin/src/web tests/dashboard
	tests/dashboard/node_modules/.bin/tsc --project tests/dashboard
	tests/deploy-files.sh

audit: $(PYTHON_TOOLS)
	tests/audit.sh

bench:
	@$(NATS) && cargo bench --locked --package neap --bench cluster -- $(ARGS)

bench-neighbour: build
	@$(NATS) && NEAP_PROGRAM=$(NEAP) tests/neighbour/run.sh bench $(ARGS)
