//! Compiles the wire contract, with no system `protoc`.

fn main() {}
