//! Generates the gRPC code from `shardmap.proto`, with no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    #[cfg(feature = "runtime")]
    tonic_prost_build::configure()
        .bytes(".")
        .boxed(".shardmap.v1.Request.transaction")
        .boxed(".shardmap.v1.Request.listing")
        .boxed(".shardmap.v1.Reply.failure")
        .boxed(".shardmap.v1.Reply.answer")
        .boxed(".shardmap.v1.Reply.page")
        .compile_fds(protox::compile(["shardmap.proto"], ["proto"])?)?;
    Ok(())
}
