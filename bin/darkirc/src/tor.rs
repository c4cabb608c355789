//! Which Tor the node uses.

use darkirc_core::kvdb::{StoreError, StorePtr};
use darkirc_core::net::{self, NetError, P2pPtr};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub client: Option<Client>,
    pub bridges: Vec<String>,
    pub obfs4_program: Option<std::path::PathBuf>,
    pub arti_config: Option<std::path::PathBuf>,
    pub is_onion_name_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Daemon,
    BuiltIn,
}

pub struct Plan;

impl Plan {
    pub async fn new(_: &net::Settings, _: &Settings, _: &StorePtr) -> Result<Self, StoreError> {
        Ok(Self)
    }

    pub async fn record(&self, _: &StorePtr) -> Result<(), StoreError> {
        Ok(())
    }

    pub fn start(self, _: &P2pPtr) -> Result<(), NetError> {
        Ok(())
    }
}
