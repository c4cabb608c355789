//! The darkirc chat node.
