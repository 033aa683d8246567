//! Credentials that follow their files.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};

use super::Error;

/// Contents are compared, not times or events, so that no way of replacing a file goes unnoticed.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The most that a Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// What is wrong with the contents of a file. It never quotes them.
pub(crate) type Cause = Box<dyn std::error::Error>;

/// A file, and what it is for.
pub(crate) struct Source {
    role: &'static str,
    path: PathBuf,
}

impl Source {
    pub(crate) fn new(role: &'static str, path: &Path) -> Self {
        Self { role, path: path.to_owned() }
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        File::open(&self.path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut contents)?;
        if contents.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        Ok(contents)
    }

    fn error(&self, cause: impl ToString) -> Error {
        Error::File { role: self.role, path: self.path.clone(), cause: cause.to_string() }
    }
}

/// One reading of a file.
pub(crate) struct Contents<'a> {
    source: &'a Source,
    bytes: &'a Result<Vec<u8>, String>,
}

impl Contents<'_> {
    /// Blames this file if it could not be read, or if `parse` fails.
    pub(crate) fn parse<T>(
        &self,
        parse: impl FnOnce(&[u8]) -> Result<T, Cause>,
    ) -> Result<T, Error> {
        let bytes = self.bytes.as_ref().map_err(|cause| self.source.error(cause))?;
        parse(bytes).map_err(|cause| self.source.error(cause))
    }
}

/// The last good value that was made from some files. They are followed until it is dropped.
pub(crate) struct Reloaded<T>(Arc<ArcSwap<T>>);

impl<T: Send + Sync + 'static> Reloaded<T> {
    pub(crate) fn of_one(
        source: Source,
        parse: impl Fn(&[u8]) -> Result<T, Cause> + Send + 'static,
    ) -> Result<Self, Error> {
        Self::of([source], move |[contents]| contents.parse(&parse))
    }

    /// Fails if the files are no good now.
    pub(crate) fn of<const N: usize>(
        sources: [Source; N],
        parse: impl Fn([Contents<'_>; N]) -> Result<T, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let files = Files { sources, parse };
        let first = files.read();
        let value = Arc::new(ArcSwap::from_pointee(files.parse(&first)?));
        // A pipe can be read only once.
        if files.sources.iter().all(|source| source.path.is_file()) {
            let (value, source) = (Arc::downgrade(&value), &files.sources[0]);
            let source = Source::new(source.role, &source.path);
            // A thread, as reads block and the caller may have no runtime.
            let thread = thread::Builder::new().name("credentials".into());
            thread.spawn(move || files.follow(first, &value)).map_err(|e| source.error(e))?;
        }
        Ok(Self(value))
    }

    pub(crate) fn get(&self) -> Guard<Arc<T>> {
        self.0.load()
    }
}

impl<T> Clone for Reloaded<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::fmt::Debug for Reloaded<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reloaded").finish_non_exhaustive()
    }
}

type Reading<const N: usize> = [Result<Vec<u8>, String>; N];

struct Files<F, const N: usize> {
    sources: [Source; N],
    parse: F,
}

impl<T, F, const N: usize> Files<F, N>
where
    F: Fn([Contents<'_>; N]) -> Result<T, Error>,
{
    fn read(&self) -> Reading<N> {
        self.sources.each_ref().map(|source| source.read().map_err(|cause| cause.to_string()))
    }

    fn parse(&self, reading: &Reading<N>) -> Result<T, Error> {
        let contents = |n: usize| Contents { source: &self.sources[n], bytes: &reading[n] };
        (self.parse)(std::array::from_fn(contents))
    }

    fn follow(&self, mut judged: Reading<N>, value: &Weak<ArcSwap<T>>) {
        let mut last = judged.clone();
        loop {
            thread::sleep(POLL_INTERVAL);
            let Some(value) = value.upgrade() else { return };
            let reading = self.read();
            // The start of a token is a token too, so a file counts only once it stands still.
            if reading == last && reading != judged {
                let Source { role, path } = &self.sources[0];
                match self.parse(&reading) {
                    Ok(new) => {
                        value.store(Arc::new(new));
                        tracing::info!(?path, "reloaded the {role}");
                    }
                    Err(error) => tracing::warn!(%error, "keeping the last good {role}"),
                }
                judged.clone_from(&reading);
            }
            last = reading;
        }
    }
}
