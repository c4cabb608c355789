//! Nodes and scripted peers on loopback.

mod connections;
mod support;
