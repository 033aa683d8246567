//! A wall clock for one process, which a test can set wrong and make jump.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Process, ROOT, eventually, run};

pub const TWO_HOURS: i64 = 7200;

pub struct Skew {
    /// For `LD_PRELOAD`.
    pub library: PathBuf,
    seconds: File,
    _folder: TempDir,
}

impl Skew {
    /// A clock that is `seconds` ahead.
    pub fn new(seconds: i64) -> Self {
        let folder = TempDir::new().unwrap();
        let [library, file] = ["skew.so", "seconds"].map(|name| folder.path().join(name));
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&library);
        compile.arg(format!("-DSKEW_FILE={file:?}"));
        run(compile.arg(format!("{ROOT}/tests/system/faults/skew.c")).arg("-ldl"), "").success();
        let skew = Self { library, seconds: File::create(file).unwrap(), _folder: folder };
        skew.set(seconds);
        skew
    }

    pub fn set(&self, seconds: i64) {
        self.seconds.write_all_at(&seconds.to_ne_bytes(), 0).unwrap();
    }
}

/// Waits until a node or a router says that its clock is wrong, or that it is right.
pub async fn reports_skew(daemon: &Process, is_skewed: bool) {
    eventually("the daemon to notice its clock", async || {
        let (_, metrics) = daemon.page("/metrics").await;
        metrics.contains(&format!("_clock_skewed {}\n", u8::from(is_skewed))).then_some(())
    })
    .await;
}
