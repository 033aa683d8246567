//! Files that the user names, and standard input.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

/// The API server takes 3 MiB an object, and a file may hold several.
const MAX_MEBIBYTES: u64 = 16;

/// A path, or `-` for standard input.
#[derive(Clone, PartialEq)]
pub enum Input {
    Stdin,
    File(PathBuf),
}

impl Input {
    /// The text, without a byte-order mark. Like kubectl, it takes UTF-16 that has one.
    pub fn read(&self) -> Result<String> {
        let bytes = self.bytes().with_context(|| format!("cannot read {self}"))?;
        ensure!(
            bytes.len() as u64 <= MAX_MEBIBYTES << 20,
            "{self} is larger than {MAX_MEBIBYTES} MiB"
        );
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "{self} is not valid {}; save it as UTF-8", encoding.name());
        Ok(text.into_owned())
    }

    /// Stops one byte past the limit, so an endless stream is refused too.
    fn bytes(&self) -> io::Result<Vec<u8>> {
        let reader: Box<dyn Read> = match self {
            Self::Stdin => Box::new(io::stdin()),
            Self::File(path) => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        reader.take((MAX_MEBIBYTES << 20) + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl From<OsString> for Input {
    fn from(argument: OsString) -> Self {
        if argument == "-" { Self::Stdin } else { Self::File(argument.into()) }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("<stdin>"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
