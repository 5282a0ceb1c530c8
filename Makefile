# `make install` puts neap in $(PREFIX)/bin.
PREFIX ?= $(or $(CARGO_HOME),$(HOME)/.cargo)

NATS = NEAP_NATS_SERVER=$${NEAP_NATS_SERVER:-$$(deploy/get-nats.sh)} && export NEAP_NATS_SERVER
NEAP = $(or $(CARGO_TARGET_DIR),target)/release/neap

.PHONY: build demo install test test-cgroup2 lint bench

build:
	cargo build --release --locked

demo: build
	@$(NATS) && deploy/demo.sh $(NEAP)

install: build
	install -D $(NEAP) "$(PREFIX)/bin/neap"
	@command -v nats-server >/dev/null || [ -x "$(PREFIX)/bin/nats-server" ] || \
		{ server=$$(deploy/get-nats.sh) && install -v "$$server" "$(PREFIX)/bin/nats-server"; }

# The tests spend most of their time waiting for processes, so run more of them than there are cores.
test:
	$(NATS) && RUST_TEST_THREADS=$${RUST_TEST_THREADS:-4} cargo test --workspace --locked $(ARGS)

test-cgroup2:
	$(NATS) && tests/cgroup2/run.sh

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run deploy/*.sh tests/cgroup2/run.sh tests/cgroup2/init

bench:
	@$(NATS) && cargo bench --locked --package neap --bench cluster -- $(ARGS)
