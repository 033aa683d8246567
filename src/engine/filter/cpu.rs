//! Vector instructions and prefetching: the engine's only `unsafe`. None of it accesses memory.

#![allow(unsafe_code)]

use super::{KeyHash, LANES};

/// Which build of the index's inner loops to run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cpu {
    /// True only if [`Cpu::detect`] found them.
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

    /// Runs `work`. What is inlined into it is compiled for vector instructions too, and the
    /// `Cpu` that it gets is a constant, so it tests for them no more.
    #[inline(always)]
    pub(super) fn run<T>(self, work: impl FnOnce(Cpu) -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2_and_bmi2 {
            #[target_feature(enable = "avx2,bmi2")]
            fn vectorized<T>(work: impl FnOnce(Cpu) -> T) -> T {
                work(Cpu { has_avx2_and_bmi2: true })
            }
            // SAFETY: `detect` found both features on this processor.
            return unsafe { vectorized(work) };
        }
        work(Self::PORTABLE)
    }

    /// Each of `hash.bits()` times `width`.
    #[inline(always)]
    pub(super) fn scaled_bits(self, hash: KeyHash, width: u32) -> [u32; LANES] {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2_and_bmi2 {
            // SAFETY: `detect` found AVX2 on this processor.
            return unsafe { scaled_bits_avx2(hash, width) };
        }
        hash.bits().map(|bit| bit * width)
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn scaled_bits_avx2(hash: KeyHash, width: u32) -> [u32; LANES] {
    use std::arch::x86_64::*;
    let salted = _mm256_mullo_epi32(_mm256_set1_epi32(hash.0 as i32), bytemuck::cast(super::SALTS));
    let lanes = _mm256_setr_epi32(0, 32, 64, 96, 128, 160, 192, 224);
    let bits = _mm256_or_si256(lanes, _mm256_srli_epi32::<27>(salted));
    bytemuck::cast(_mm256_mullo_epi32(bits, _mm256_set1_epi32(width as i32)))
}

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
