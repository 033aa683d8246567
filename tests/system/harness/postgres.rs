//! PostgreSQL servers on loopback.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{Process, free_port, run};

/// The programs, and a new database to copy for each server.
pub struct Installation {
    bin: PathBuf,
    folder: TempDir,
}

pub struct Postgres {
    pub port: u16,
    psql: PathBuf,
    process: Process,
}

impl Installation {
    pub fn new() -> Self {
        let path = env::var_os("PATH").unwrap();
        let initdb = env::split_paths(&path).find_map(|it| it.join("initdb").canonicalize().ok());
        let bin = initdb.expect("initdb is missing (try scripts/test)").with_file_name("");
        let installation = Self { bin, folder: TempDir::new().unwrap() };
        let flags = ["--no-sync", "--no-locale", "--encoding=UTF8", "--username=postgres", "new"];
        run(installation.command("initdb").args(flags), "").success();
        installation
    }

    pub async fn start(&self) -> Postgres {
        let port = free_port();
        let name = port.to_string();
        run(Command::new("cp").args(["-a", "new", &name]).current_dir(&self.folder), "").success();
        let mut postgres = self.command("postgres");
        postgres.args(["-D", &name, "-p", &name, "-h", "127.0.0.1", "-k", "", "-F"]);
        let process = Process::spawn(postgres.arg("--shared_buffers=16MB"));
        process.logged("ready to accept connections").await;
        Postgres { port, psql: self.bin.join("psql"), process }
    }

    /// PostgreSQL does not run as root, so root poses as nobody.
    fn command(&self, program: &str) -> Command {
        let is_root = fs::metadata(&self.folder).unwrap().uid() == 0;
        let mut command = Command::new(if is_root { "unshare" } else { "env" });
        command.args(is_root.then_some("--user")).arg(self.bin.join(program));
        command.current_dir(&self.folder);
        command
    }
}

impl Postgres {
    /// A line for each row.
    pub fn query(&self, sql: &str) -> String {
        let mut psql = Command::new(&self.psql);
        psql.args(["-XAt", "-h", "127.0.0.1", "-U", "postgres", "-p", &self.port.to_string()]);
        run(psql.args(["-c", sql]), "").success()
    }
}

/// `kill -9` would leave its shared memory behind.
impl Drop for Postgres {
    fn drop(&mut self) {
        self.process.signal(Signal::SIGQUIT);
        while self.process.is_running() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
