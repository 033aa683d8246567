//! Prefetching: the engine's only `unsafe`. It accesses no memory.

#![allow(unsafe_code)]

/// Starts to load the cache line at `address`, and does not wait for it. It asks for the second
/// level, where some processors can have three times as many lines on their way as in the first.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch is a hint that no address can fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
