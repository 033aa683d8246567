//! The flags that choose a cluster, as kubectl has them.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use kube::config::{Cluster, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::proxy;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Cluster options")]
pub struct ClusterFlags {
    /// Namespace to work in [default: the context's, or the pod's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// Context of the kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ClusterFlags {
    /// The namespace that `-n` names.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// For a manifest that may name its own namespace.
    pub fn within(&self, namespace: Option<&str>) -> Result<Self> {
        match (self.namespace(), namespace) {
            (Some(flag), Some(own)) if flag != own => {
                bail!("the manifest is for the namespace {own}, but --namespace is {flag}")
            }
            (flag, own) => Ok(Self { namespace: flag.or(own).map(Into::into), ..self.clone() }),
        }
    }

    /// A client whose default namespace is the chosen one.
    pub async fn client(&self) -> Result<Client> {
        let mut config = self.config().await.context("cannot tell which cluster to use")?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(Client::try_from(config)?)
    }

    async fn config(&self) -> Result<Config> {
        let (mut config, proxy_url) = match self.kubeconfig().await {
            Ok(found) => found,
            // A named file or context never falls back to another cluster.
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => return Err(error),
            Err(_) => return Ok(Config::infer().await?),
        };
        let variable = |name: &str| std::env::var(name).ok();
        config.proxy_url = proxy::choose(&config.cluster_url, proxy_url.as_deref(), variable)?;
        config.apply_debug_overrides();
        Ok(config)
    }

    /// The chosen context, and the `proxy-url` of its cluster.
    async fn kubeconfig(&self) -> Result<(Config, Option<String>)> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let proxy_url = self.cluster_in(&file).and_then(|cluster| cluster.proxy_url.clone());
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok((Config::from_custom_kubeconfig(file, &options).await?, proxy_url))
    }

    fn cluster_in<'a>(&self, file: &'a Kubeconfig) -> Option<&'a Cluster> {
        let name = self.context.as_ref().or(file.current_context.as_ref())?;
        let context = file.contexts.iter().find(|named| named.name == *name)?.context.as_ref()?;
        file.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()
    }
}
