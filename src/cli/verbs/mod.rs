//! A module for each verb, or pair of verbs: its arguments, and a `run` that carries it out.

// These need no cluster.
pub mod check_hooks;
pub mod crd;
pub mod edit;
pub mod init;
pub mod plan;
pub mod rebalance;
pub mod size;

// These read or change a ShardMap in a cluster.
pub mod advise;
pub mod declare_lost;
pub mod locate;
pub mod recover;
pub mod status;
pub mod steer;
pub mod top;
pub mod verify;

// These are clients of a router.
pub mod export;
pub mod import;

// These run until they are stopped.
pub mod agent;
pub mod controller;
pub mod dashboard;
pub mod node;
pub mod router;
