//! Amounts of memory on the command line.

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;

/// Less is a forgotten unit.
const LEAST: ByteSize = ByteSize::mib(8);

/// Parses a size such as `96MiB`, or `96Mi` as in a pod's limits.
pub fn memory_budget(text: &str) -> Result<usize> {
    let size: ByteSize = text.parse().map_err(|_| anyhow!("write a size such as 96MiB"))?;
    ensure!(size >= LEAST, "it must be at least {LEAST}");
    Ok(size.as_u64().try_into()?)
}
