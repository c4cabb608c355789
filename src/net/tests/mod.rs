//! Nodes and scripted peers on loopback. An address elsewhere is only ever given to a mock proxy.

mod budget;
mod connections;
mod discovery;
mod host_lists;
mod identity;
mod limits;
mod privacy;
mod support;
mod wire_format;
