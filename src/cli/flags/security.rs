//! The flags that guard the port of a node or a router, and those that get through to a node.

use std::path::PathBuf;

use anyhow::Result;
use shardmap::wire::security::Security;

#[derive(clap::Args)]
#[command(next_help_heading = "Security options")]
pub struct SecurityFlags {
    /// Require callers to present a token from this file, which has one a line
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Listen beyond loopback although there is no token
    #[arg(long, conflicts_with = "token_file")]
    allow_unauthenticated: bool,
    /// Serve only TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Private key of --tls-cert, in a PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Reach nodes only over TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    node_ca: Option<PathBuf>,
}

impl SecurityFlags {
    pub fn load(&self) -> Result<Security> {
        let mut security = self.node_authority()?.allow_unauthenticated(self.allow_unauthenticated);
        if let Some(path) = &self.token_file {
            security = security.with_token_file(path)?;
        }
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            security = security.with_identity(certificate, key)?;
        }
        Ok(security)
    }

    /// Only `--node-ca`, which is all that a client of the nodes takes from these flags.
    pub fn node_authority(&self) -> Result<Security> {
        Ok(match &self.node_ca {
            Some(path) => Security::default().with_authority(path)?,
            None => Security::default(),
        })
    }
}

/// For a verb that calls nodes.
#[derive(clap::Args)]
pub struct NodeAccessFlags {
    /// Authenticate to nodes with the first token in this file
    #[arg(long, value_name = "FILE")]
    node_token_file: Option<PathBuf>,
    /// Reach nodes only over TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    node_ca: Option<PathBuf>,
}

impl NodeAccessFlags {
    pub fn load(&self) -> Result<Security> {
        let mut security = Security::default();
        if let Some(path) = &self.node_ca {
            security = security.with_authority(path)?;
        }
        if let Some(path) = &self.node_token_file {
            security = security.with_token_file(path)?;
        }
        Ok(security)
    }
}
