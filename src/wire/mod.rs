//! The gRPC contract between routers and nodes.

pub mod security;
