//! A Media over QUIC relay with a delivery ledger.
