CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

.PHONY: all test clippy fmt localnet clean

all:
	$(CARGO) build --release --locked -p darkirc

test:
	$(CARGO) test --locked --workspace

clippy:
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

fmt:
	$(CARGO) fmt --all

clean:
	$(CARGO) clean
	rm -rf dist
