//! Sizes and rates on the command line.

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;

/// Less is a forgotten unit.
const LEAST: ByteSize = ByteSize::mib(8);
const LOWEST_RATE: ByteSize = ByteSize::kib(64);

/// Parses a size such as `96MiB`, or `96Mi` as in a pod's limits.
pub fn memory_budget(text: &str) -> Result<usize> {
    let size: ByteSize = text.parse().map_err(|_| anyhow!("write a size such as 96MiB"))?;
    ensure!(size >= LEAST, "it must be at least {LEAST}");
    Ok(size.as_u64().try_into()?)
}

/// Parses a size such as `10GiB`.
pub fn size(text: &str) -> Result<u64> {
    Ok(text.parse::<ByteSize>().map_err(|_| anyhow!("write a size such as 10GiB"))?.as_u64())
}

/// Parses the bytes of one second. 0 is no limit.
pub fn rate(text: &str) -> Result<u64> {
    let rate: ByteSize = text.parse().map_err(|_| anyhow!("write a size such as 32MiB"))?;
    ensure!(rate.as_u64() == 0 || rate >= LOWEST_RATE, "it must be 0, or at least {LOWEST_RATE}");
    Ok(rate.as_u64())
}
