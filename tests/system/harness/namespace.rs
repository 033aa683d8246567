//! A test's own corner of an API server.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use k8s_openapi::api::core::v1;
use kube::api::{ObjectMeta, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};

use super::control_plane::{CONTROL_PLANE, ControlPlane};
use super::{BINARY, Process, Ran, process::shardmap_from, run};

#[derive(Clone)]
pub struct Namespace {
    pub name: String,
    /// A cluster admin whose default namespace is this one.
    pub client: Client,
    pub kubeconfig: &'static Path,
    /// What `shardmap` is for the processes that start from now on.
    pub binary: PathBuf,
    plane: &'static ControlPlane,
}

impl Namespace {
    pub async fn new() -> Self {
        Self::on(*CONTROL_PLANE).await
    }

    pub async fn on(plane: &'static ControlPlane) -> Self {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let kubeconfig = plane.kubeconfig.as_path();
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        config.default_namespace.clone_from(&name);
        let client = Client::try_from(config).unwrap();

        let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
        let namespace = v1::Namespace { metadata, ..Default::default() };
        Api::all(client.clone()).create(&PostParams::default(), &namespace).await.unwrap();
        Self { name, client, kubeconfig, binary: BINARY.into(), plane }
    }

    pub fn kubectl(&self, args: &[&str]) -> Ran {
        self.kubectl_with(args, "")
    }

    pub fn kubectl_with(&self, args: &[&str], input: &str) -> Ran {
        run(self.plane.kubectl().args(["-n", &self.name]).args(args), input)
    }

    pub fn kubectl_daemon(&self, args: &[&str]) -> Process {
        Process::spawn(self.plane.kubectl().args(["-n", &self.name]).args(args))
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.kubectl_with(&["apply", "--server-side", "-f", "-"], manifest).success();
    }

    /// The binary, pointed at this namespace.
    pub fn shardmap(&self, args: &[&str]) -> Command {
        let mut command = shardmap_from(&self.binary, &["-n", &self.name]);
        command.args(args).env("KUBECONFIG", self.kubeconfig);
        command
    }

    /// `shardmap ARGS` with its metrics on a port of its own.
    pub fn daemon_command(&self, args: &[&str]) -> Command {
        self.shardmap(&[args, &["--metrics-addr=127.0.0.1:0"]].concat())
    }

    pub fn daemon(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.daemon_command(args))
    }

    /// Starts a controller that sees only this namespace.
    pub fn controller(&self) -> Process {
        self.daemon(&["controller", "--watch-namespace", &self.name])
    }
}
