//! The folder of `--state`: one file with the ledger, and a lock that keeps a second agent out.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use crate::engine::protocol::{
    STATE_FORMAT_VERSION,
    agent::{LEDGER_FORMAT_VERSION, Ledger},
};

const FILE: &str = "agent.json";

pub(super) struct Folder {
    /// The node, as a ledger names its owner.
    pub(super) owner: String,
    file: PathBuf,
    /// The folder itself, locked.
    handle: File,
}

impl Folder {
    /// Returns its ledger too, which is made if there is none.
    pub(super) fn open(path: &Path, owner: String) -> io::Result<(Self, Ledger)> {
        fs::create_dir_all(path)?;
        let folder = Self { owner, file: path.join(FILE), handle: File::open(path)? };
        folder.handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another agent is using it"),
            TryLockError::Error(error) => error,
        })?;
        let ledger = match fs::read(&folder.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let ledger = Ledger::new(&folder.owner, &random_id());
                folder.save(&ledger).map(|()| ledger)?
            }
            json => parse(&json?)?,
        };
        Ok((folder, ledger))
    }

    pub(super) fn save(&self, ledger: &Ledger) -> io::Result<()> {
        let draft = self.file.with_added_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(ledger)?)?;
        file.sync_all()?;
        fs::rename(&draft, &self.file)?;
        self.handle.sync_all()
    }
}

pub(super) fn random_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

fn parse(json: &[u8]) -> io::Result<Ledger> {
    let ledger: Ledger = serde_json::from_slice(json).map_err(|error| {
        io::Error::other(format!(
            "{FILE} is damaged ({error}): remove it, start the agent and run shardmap recover"
        ))
    })?;
    let state_format = ledger.state.as_ref().map_or(0, |state| state.format_version);
    if ledger.format_version > LEDGER_FORMAT_VERSION || state_format > STATE_FORMAT_VERSION {
        return Err(io::Error::other(format!("a later release has written {FILE}")));
    }
    Ok(ledger)
}
