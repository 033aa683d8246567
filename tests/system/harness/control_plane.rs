//! An etcd and a kube-apiserver, with the CRDs installed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use super::{Process, ROOT, reaper::REAPER, run};

/// The one that tests share.
pub static CONTROL_PLANE: LazyLock<&ControlPlane> =
    LazyLock::new(|| ControlPlane::start(Path::new("crds")));

pub struct ControlPlane {
    pub kubeconfig: PathBuf,
    pub tools: PathBuf,
    _servers: Process,
}

impl ControlPlane {
    /// With the CRDs of this folder. It runs until the test binary ends.
    pub fn start(crds: &Path) -> &'static Self {
        Self::of_tools(&[], crds)
    }

    /// The oldest Kubernetes that is supported.
    pub fn oldest() -> &'static Self {
        Self::of_tools(&["--oldest"], Path::new("crds"))
    }

    fn of_tools(args: &[&str], crds: &Path) -> &'static Self {
        let script = |name| Command::new(format!("{ROOT}/scripts/{name}"));
        let tools = PathBuf::from(run(script("tools").args(args), "").success().trim());
        let state = TempDir::new_in(&REAPER.scratch).unwrap().keep();
        let mut servers = Process::spawn(script("control-plane").arg(&tools).arg(&state));
        let kubeconfig = state.join("kubeconfig");
        while !kubeconfig.exists() {
            assert!(servers.is_running(), "the control plane did not start");
            thread::sleep(Duration::from_millis(50));
        }

        let plane = Self { kubeconfig, tools, _servers: servers };
        plane.install(crds);
        // Discovery and the watch caches lag behind a new CRD.
        let list = || run(plane.kubectl().args(["get", "shardmaps,shardmembers"]), "");
        assert!((0..200).any(|_| list().status.success()), "{}", list().stderr);
        Box::leak(Box::new(plane))
    }

    pub fn install(&self, crds: &Path) {
        run(self.kubectl().args(["apply", "--warnings-as-errors", "-f"]).arg(crds), "").success();
    }

    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(self.tools.join("kubectl"));
        command.current_dir(ROOT).env("KUBECONFIG", &self.kubeconfig);
        command.env("KUBECACHEDIR", REAPER.scratch.join("kubectl-cache"));
        command
    }
}
