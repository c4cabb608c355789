CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
DIST_DIR ?= dist
FUZZ_SECONDS ?= 120
SEEDS ?= 10000
MESSAGES ?= 600
DISK_SEEDS ?= 2000
NODES ?= 1000
PAIRS ?= 1000
FIGURES ?=
ABUSE_SECONDS ?= 600
RELEASED_COMMIT := a40c111
RELEASED_DIR := $(TARGET_DIR)/released-$(RELEASED_COMMIT)
RELEASED ?= $(RELEASED_DIR)/target/release/darkirc
SCRIPT_PYTHON ?= $(TARGET_DIR)/python/bin/python
# Without whole-program optimisation, which adds minutes to every build.
QUICK := CARGO_PROFILE_RELEASE_LTO=false CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
SIMULATE := $(QUICK) $(CARGO) run --release --locked --example simulate --

.PHONY: all test clippy fmt localnet simulate disks spread pairs spies bench abuse microbench soak fuzz security-review test-tor dist check-install clean

all:
	$(CARGO) build --release --locked -p darkirc

test:
	script/test-deps
	$(CARGO) test --locked --workspace

clippy:
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

fmt:
	$(CARGO) fmt --all

localnet:
	$(QUICK) $(MAKE) all
	contrib/localnet $(TARGET_DIR)/release/darkirc

simulate:
	$(SIMULATE) $(SEEDS)

disks:
	$(SIMULATE) $(DISK_SEEDS) 0 bad-disks

spread:
	$(SIMULATE) --spread $(NODES)

pairs:
	$(SIMULATE) --pairs $(PAIRS)

spies:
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
	$(CARGO) bench --locked -p darkirc-microbench

soak:
	$(QUICK) $(CARGO) test --release --locked --test soak -- --nocapture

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
