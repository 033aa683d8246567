//! The etcd and kube-apiserver that all tests share, with the CRDs installed.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use super::{Process, ROOT, reaper::REAPER, run};

pub static CONTROL_PLANE: LazyLock<ControlPlane> = LazyLock::new(ControlPlane::start);

pub struct ControlPlane {
    pub kubeconfig: PathBuf,
    pub tools: PathBuf,
    _servers: Process,
}

impl ControlPlane {
    fn start() -> Self {
        let script = |name| Command::new(format!("{ROOT}/scripts/{name}"));
        let tools = PathBuf::from(run(&mut script("tools"), "").success().trim());
        let state = REAPER.scratch.join("control-plane");
        let mut servers = Process::spawn(script("control-plane").arg(&tools).arg(&state));
        let kubeconfig = state.join("kubeconfig");
        while !kubeconfig.exists() {
            assert!(servers.is_running(), "the control plane did not start");
            thread::sleep(Duration::from_millis(50));
        }

        let plane = Self { kubeconfig, tools, _servers: servers };
        let crds = ["-f", "crds/shardmaps.yaml", "-f", "crds/shardmembers.yaml"];
        run(plane.kubectl().args(["apply", "--warnings-as-errors"]).args(crds), "").success();
        // Discovery and the watch caches lag behind a new CRD.
        let list = || run(plane.kubectl().args(["get", "shardmaps,shardmembers"]), "");
        assert!((0..200).any(|_| list().status.success()), "{}", list().stderr);
        plane
    }

    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(self.tools.join("kubectl"));
        command.current_dir(ROOT).env("KUBECONFIG", &self.kubeconfig);
        command.env("KUBECACHEDIR", REAPER.scratch.join("kubectl-cache"));
        command
    }
}
