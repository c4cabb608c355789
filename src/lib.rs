//! The network, event graph and storage of a darkirc node. Knows nothing of IRC or chat.
