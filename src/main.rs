//! The `shardmap` command.

fn main() {}
