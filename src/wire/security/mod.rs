//! Who may connect, and whether in the clear: shared tokens and TLS.
//!
//! Every file is read again when it changes, and one that is no good leaves the last good one in
//! use. Calls and connections that were let in stay.

pub(crate) mod file;
mod grpc;
pub(crate) mod tls;
mod token;

use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tonic::transport;

use self::{
    file::Reloaded,
    tls::{Authority, Identity},
    token::Tokens,
};
#[doc(hidden)]
pub use self::{
    grpc::Channel,
    token::{PresentToken, RequireToken},
};

/// The tokens and certificates of one port. The default has none, and listens only on loopback.
#[derive(Clone, Default)]
pub struct Security {
    tokens: Option<Reloaded<Tokens>>,
    identity: Option<Identity>,
    authority: Option<Arc<Authority>>,
    allow_unauthenticated: bool,
}

/// Why a port cannot be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is missing, or does not hold what it should.
    #[error("cannot use {path:?} as the {role}: {cause}")]
    File {
        /// What the file is for.
        role: &'static str,
        /// Where it was looked for.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Anyone who could reach the address could read and write every key.
    #[error(
        "refusing to listen on {0} without a token: give --token-file, listen on loopback, \
         or pass --allow-unauthenticated"
    )]
    Exposed(SocketAddr),
    /// The address cannot be bound.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    /// A node's address is not `host:port`.
    #[error("{0:?} is not an address of the form host:port, with an IPv6 host in brackets")]
    Address(String),
    /// The certificates were refused.
    #[error("cannot set up TLS")]
    Tls(#[source] transport::Error),
}

impl Security {
    /// Takes a token from each line of this file, trimmed of white space. Callers must present one
    /// of them, and the first is presented to nodes.
    pub fn with_token_file(self, path: &Path) -> Result<Self, Error> {
        Ok(Self { tokens: Some(Tokens::follow(path)?), ..self })
    }

    /// Serves only TLS, with the certificate chain and the private key in these PEM files.
    pub fn with_identity(self, certificate: &Path, key: &Path) -> Result<Self, Error> {
        Ok(Self { identity: Some(Identity::follow(certificate, key)?), ..self })
    }

    /// Reaches nodes only over TLS, trusting just the authorities in this PEM file.
    pub fn with_authority(self, path: &Path) -> Result<Self, Error> {
        Ok(Self { authority: Some(Arc::new(Authority::follow(path)?)), ..self })
    }

    /// Whether it may listen beyond loopback without a token.
    #[must_use]
    pub fn allow_unauthenticated(self, allow_unauthenticated: bool) -> Self {
        Self { allow_unauthenticated, ..self }
    }

    /// Whether callers must present a token.
    #[doc(hidden)]
    pub fn requires_token(&self) -> bool {
        self.tokens.is_some()
    }

    /// Whether `presented` is one of the tokens, in constant time. Without a token, anything is.
    #[doc(hidden)]
    pub fn accepts(&self, presented: &[u8]) -> bool {
        self.tokens.as_ref().is_none_or(|tokens| tokens.get().accept(presented))
    }

    /// Refuses an address that others could reach without a token, unless that is allowed.
    pub fn check_listen(&self, address: SocketAddr) -> Result<(), Error> {
        let private = address.ip().to_canonical().is_loopback();
        let allowed = private || self.requires_token() || self.allow_unauthenticated;
        allowed.then_some(()).ok_or(Error::Exposed(address))
    }

    /// Binds `address`, if [`check_listen`](Self::check_listen) allows it.
    pub async fn listen(&self, address: SocketAddr) -> Result<TcpListener, Error> {
        self.check_listen(address)?;
        super::listen(address).await.map_err(|cause| Error::Listen(address, cause))
    }

    /// Terminates TLS for a protocol other than gRPC, if there is a certificate.
    #[doc(hidden)]
    pub fn acceptor(&self) -> Option<&TlsAcceptor> {
        self.identity.as_ref().map(|identity| &identity.plain)
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security")
            .field("has_token", &self.tokens.is_some())
            .field("has_identity", &self.identity.is_some())
            .field("has_authority", &self.authority.is_some())
            .field("allow_unauthenticated", &self.allow_unauthenticated)
            .finish()
    }
}
