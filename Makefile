CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
DIST_DIR ?= dist
FUZZ_SECONDS ?= 120
SEEDS ?= 10000
MESSAGES ?= 600
PAIRS ?= 1000

.PHONY: all test clippy fmt localnet simulate pairs spies bench microbench soak fuzz security-review test-tor dist check-install clean

all:
	$(CARGO) build --release --locked -p darkirc

test:
	script/test-deps
	$(CARGO) test --locked --workspace

clippy:
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

fmt:
	$(CARGO) fmt --all

localnet: all
	contrib/localnet $(TARGET_DIR)/release/darkirc

simulate:
	$(CARGO) run --release --locked --example simulate -- $(SEEDS)

pairs:
	$(CARGO) run --release --locked --example simulate -- --pairs $(PAIRS)

spies:
	$(CARGO) run --release --locked --example simulate -- --spies $(MESSAGES)

# Needs inspircd and faketime from Debian.
bench: all
	script/bench $(TARGET_DIR)/release/darkirc

microbench:
	$(CARGO) bench --locked -p darkirc-microbench

soak:
	$(CARGO) test --release --locked --test soak -- --nocapture

fuzz:
	script/fuzz/run $(FUZZ_SECONDS)

security-review:
	script/security-review

# Starts a private Tor network, which takes about a minute. Needs Debian's tor.
test-tor:
	$(CARGO) test --locked --test tor -- --nocapture

dist: all
	script/dist $(TARGET_DIR)/release/darkirc $(DIST_DIR)

check-install:
	script/check-install

clean:
	$(CARGO) clean
	rm -rf dist
