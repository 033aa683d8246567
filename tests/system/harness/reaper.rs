//! Ends every child and removes their files when the test binary ends, even by `kill -9`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

pub static REAPER: LazyLock<Reaper> = LazyLock::new(Reaper::start);

/// Both helpers block on a pipe that only this process holds open.
pub struct Reaper {
    pub scratch: PathBuf,
    group_leader: Child,
    _killer: Child,
}

impl Reaper {
    fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap().keep();
        let detached = |command: &mut Command| {
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            command.process_group(0).spawn().unwrap()
        };
        let group_leader = detached(&mut Command::new("cat"));
        let script = r#"read -r _; kill -KILL -- "-$1"; sleep 1; rm -rf "$2""#;
        let group = group_leader.id().to_string();
        let killer =
            detached(Command::new("bash").args(["-c", script, "reaper", &group]).arg(&scratch));
        Self { scratch, group_leader, _killer: killer }
    }

    pub fn spawn(&self, command: &mut Command) -> Child {
        let spawned = command.process_group(self.group_leader.id().cast_signed()).spawn();
        spawned.unwrap_or_else(|error| panic!("cannot run {command:?} (try scripts/test): {error}"))
    }
}
