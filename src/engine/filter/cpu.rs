//! The two things that the index asks of the processor, and the engine's only `unsafe`.

#![allow(unsafe_code)]

/// Which build of the index's inner loops to run. Both come from one source, so they agree.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cpu {
    /// Only [`Cpu::detect`] sets it.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    has_avx2_and_bmi2: bool,
}

impl Cpu {
    pub(super) const PORTABLE: Self = Self { has_avx2_and_bmi2: false };

    pub(super) fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            return Self { has_avx2_and_bmi2: true };
        }
        Self::PORTABLE
    }

    /// Runs `work`. What is inlined into it is compiled for vector instructions too.
    #[inline(always)]
    pub(super) fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2_and_bmi2 {
            #[target_feature(enable = "avx2,bmi2")]
            fn vectorized<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            // SAFETY: `detect` found both features on this processor.
            return unsafe { vectorized(work) };
        }
        work()
    }
}

/// Starts to load the cache line at `address`, and does not wait for it.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch is a hint that no address can fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
