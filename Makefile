CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
DIST_DIR ?= dist
FUZZ_SECONDS ?= 120
SEEDS ?= 10000
MESSAGES ?= 600
DISK_SEEDS ?= 2000
NODES ?= 1000
PAIRS ?= 1000
FILTER ?=
FIGURES ?=
ABUSE_SECONDS ?= 600
RELEASED_COMMIT := a40c111
RELEASED_DIR := $(TARGET_DIR)/released-$(RELEASED_COMMIT)
RELEASED ?= $(RELEASED_DIR)/target/release/darkirc
SCRIPT_PYTHON ?= $(TARGET_DIR)/python/bin/python
# Most tests wait more than they work.
export RUST_TEST_THREADS ?= $(shell echo $$((3 * $$(nproc))))
# Everything but Arti. Commands that select the same packages share their builds of the dependencies.
WITHOUT_ARTI := --locked --workspace --exclude darkirc-tor --no-default-features
OPTIMISED := --config script/optimised.toml $(WITHOUT_ARTI)
SIMULATE := $(TARGET_DIR)/debug/examples/simulate
TEST_TOR := $(CARGO) test --locked --profile unoptimised -p darkirc --test tor

.PHONY: all optimised test clippy fmt localnet simulate disks spread pairs spies bench abuse microbench soak fuzz security-review test-tor tor-tests dist check-install clean

all:
	$(CARGO) build --release --locked -p darkirc

# The simulator and a node without Arti, fast enough for long checks and far quicker to build than `all`.
optimised:
	$(CARGO) build $(OPTIMISED) --bin darkirc --example simulate

test:
	script/test-deps
	$(CARGO) test $(WITHOUT_ARTI) $(FILTER)

clippy:
	$(CARGO) clippy --locked --profile unoptimised --workspace --all-targets -- -D warnings

fmt:
	$(CARGO) fmt --all

localnet:
	$(CARGO) build --locked -p darkirc --no-default-features
	contrib/localnet $(TARGET_DIR)/debug/darkirc

simulate: optimised
	$(SIMULATE) $(SEEDS)

disks: optimised
	$(SIMULATE) $(DISK_SEEDS) 0 bad-disks

spread: optimised
	$(SIMULATE) --spread $(NODES)

pairs: optimised
	$(SIMULATE) --pairs $(PAIRS)

spies: optimised
	$(SIMULATE) --spies $(MESSAGES)

# These two need inspircd, faketime and python3-venv from Debian. `script/bench -h` lists the FIGURES.
bench: all $(RELEASED) | $(SCRIPT_PYTHON)
	$(SCRIPT_PYTHON) script/bench $(TARGET_DIR)/release/darkirc --released $(RELEASED) $(FIGURES)

abuse: all | $(SCRIPT_PYTHON)
	$(SCRIPT_PYTHON) script/abuse $(TARGET_DIR)/release/darkirc --seconds $(ABUSE_SECONDS)

$(RELEASED_DIR)/target/release/darkirc:
	mkdir -p $(RELEASED_DIR)
	git archive $(RELEASED_COMMIT) | tar -x -C $(RELEASED_DIR)
	cd $(RELEASED_DIR) && $(CARGO) build --release --locked -p darkirc --target-dir target

$(TARGET_DIR)/python/bin/python:
	python3 -m venv $(TARGET_DIR)/python && $@ -m pip install --quiet 'blake3>=1,<2' \
		|| { rm -rf $(TARGET_DIR)/python; exit 1; }

microbench:
	CARGO_PROFILE_BENCH_LTO=false $(CARGO) bench --locked -p darkirc-microbench

soak:
	$(CARGO) test $(OPTIMISED) --test soak -- --nocapture

fuzz:
	script/fuzz/run $(FUZZ_SECONDS)

security-review:
	script/security-review

# Starts a private Tor network, in a namespace from which the real one can't be reached.
test-tor: tor-tests
	script/test-deps tor:tor obfs4proxy:obfs4proxy
	script/loopback-only $(TEST_TOR) --offline -- $(FILTER)

tor-tests:
	$(TEST_TOR) --no-run

dist: all
	script/dist $(TARGET_DIR)/release/darkirc $(DIST_DIR)

check-install:
	script/check-install

clean:
	$(CARGO) clean
	rm -rf dist
