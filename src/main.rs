//! The `shardmap` command, which is also a kubectl plugin when linked as `kubectl-shardmap`.

mod cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default it gives back only whole 2 MiB, and a merge of filters frees far smaller pieces.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, 64 /* KiB */);
    // With huge pages each thread takes megabytes, and a folder's node can have over a hundred.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_thp_disable(true).ok();
    for name in ["NO_PROXY", "no_proxy"] {
        if let Some(tidied) = std::env::var(name).ok().and_then(|list| cli::tidied_no_proxy(&list))
        {
            #[expect(unsafe_code, reason = "kube reads these itself, and has no other way in")]
            // SAFETY: no other thread has been started yet.
            unsafe {
                std::env::set_var(name, tidied);
            }
        }
    }
    cli::run()
}
