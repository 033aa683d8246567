//! Who may connect, and whether in the clear: a shared token, TLS, and the connection settings
//! that go with them.

use std::{
    fmt, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, ClientTlsConfig, Endpoint, Server, ServerTlsConfig, server::TcpIncoming},
};

const MAX_TOKEN_BYTES: usize = 1024;
const HEADER: &str = "authorization";
const SCHEME: &str = "Bearer ";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that is silent for this long is pinged, and dropped if it does not answer in time.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// Wide enough that a copy or a snapshot neither waits for the window nor holds up lookups.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 32 << 20;

/// A connection to a node that presents the token with every call.
#[doc(hidden)]
pub type Channel = InterceptedService<transport::Channel, PresentToken>;

/// The token and certificates of one port. The default has none, and listens only on loopback.
#[derive(Clone, Default)]
pub struct Security {
    token: Option<Token>,
    identity: Option<Identity>,
    authority: Option<transport::Certificate>,
    allow_unauthenticated: bool,
}

#[derive(Clone)]
struct Token {
    header: AsciiMetadataValue,
    /// What is compared, so that the time taken gives away not even the length.
    digest: [u8; 32],
}

#[derive(Clone)]
struct Identity {
    grpc: transport::Identity,
    plain: TlsAcceptor,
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
    #[error("{0:?} is not an address of the form host:port")]
    Address(String),
    /// The certificates were refused.
    #[error("cannot set up TLS")]
    Tls(#[source] transport::Error),
}

impl Security {
    /// Takes the token from this file, trimmed of white space. Callers must present it, and it is
    /// presented to nodes.
    pub fn with_token_file(mut self, path: &Path) -> Result<Self, Error> {
        self.token = Some(load("token", path, |contents| {
            let token = contents.trim_ascii();
            if !(1..=MAX_TOKEN_BYTES).contains(&token.len())
                || !token.iter().all(u8::is_ascii_graphic)
            {
                Err(format!("it must be 1 to {MAX_TOKEN_BYTES} ASCII characters without spaces"))?;
            }
            let mut header = AsciiMetadataValue::try_from([SCHEME.as_bytes(), token].concat())?;
            header.set_sensitive(true);
            Ok(Token { header, digest: Sha256::digest(token).into() })
        })?);
        Ok(self)
    }

    /// Serves only TLS, with the certificate chain and the private key in these PEM files.
    pub fn with_identity(mut self, certificate: &Path, key: &Path) -> Result<Self, Error> {
        let (chain_pem, chain) = load("TLS certificate", certificate, certificates)?;
        self.identity = Some(load("TLS key", key, |key_pem| {
            #[expect(deprecated, reason = "kube and tonic use ring too; the docs state its limits")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let config = rustls::ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&key_pem)?)?;
            let grpc = transport::Identity::from_pem(chain_pem, key_pem);
            Ok(Identity { grpc, plain: Arc::new(config).into() })
        })?);
        Ok(self)
    }

    /// Reaches nodes only over TLS, trusting just the authorities in this PEM file.
    pub fn with_authority(mut self, path: &Path) -> Result<Self, Error> {
        let (pem, _) = load("TLS authority", path, certificates)?;
        self.authority = Some(transport::Certificate::from_pem(pem));
        Ok(self)
    }

    /// Whether it may listen beyond loopback without a token.
    #[must_use]
    pub fn allow_unauthenticated(self, allow_unauthenticated: bool) -> Self {
        Self { allow_unauthenticated, ..self }
    }

    /// Whether callers must present a token.
    #[doc(hidden)]
    pub fn requires_token(&self) -> bool {
        self.token.is_some()
    }

    /// Whether `presented` is the token, in constant time. Without a token, anything is.
    #[doc(hidden)]
    pub fn accepts(&self, presented: &[u8]) -> bool {
        (self.token.as_ref())
            .is_none_or(|token| Sha256::digest(presented)[..].ct_eq(&token.digest).into())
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
        TcpListener::bind(address).await.map_err(|cause| Error::Listen(address, cause))
    }

    /// The connections for [`server`](Self::server), which leaves their options to its caller.
    #[doc(hidden)]
    pub fn incoming(listener: TcpListener) -> TcpIncoming {
        TcpIncoming::from(listener).with_nodelay(Some(true))
    }

    /// A gRPC server. Each of its services must be wrapped in [`require_token`](Self::require_token).
    #[doc(hidden)]
    pub fn server(&self) -> Result<Server, Error> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let Some(identity) = &self.identity else { return Ok(server) };
        let tls = ServerTlsConfig::new().identity(identity.grpc.clone()).timeout(HANDSHAKE_TIMEOUT);
        server.tls_config(tls).map_err(Error::Tls)
    }

    /// Lets only calls with the token reach `service`.
    #[doc(hidden)]
    pub fn require_token<S>(&self, service: S) -> InterceptedService<S, RequireToken> {
        InterceptedService::new(service, RequireToken(self.clone()))
    }

    /// A channel to the node at `host:port`. It connects on first use, and again after a failure.
    #[doc(hidden)]
    pub fn channel(&self, address: &str) -> Result<Channel, Error> {
        let malformed = || Error::Address(address.to_owned());
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|_| malformed())?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        if endpoint.uri().port().is_none() || address.contains(['/', '@', '?', '#']) {
            return Err(malformed());
        }
        if let Some(authority) = self.authority.clone() {
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
            let tls = ClientTlsConfig::new().ca_certificate(authority).domain_name(host);
            endpoint = endpoint.tls_config(tls.timeout(HANDSHAKE_TIMEOUT)).map_err(Error::Tls)?;
        }
        let header = self.token.as_ref().map(|token| token.header.clone());
        Ok(InterceptedService::new(endpoint.connect_lazy(), PresentToken(header)))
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
            .field("has_token", &self.token.is_some())
            .field("has_identity", &self.identity.is_some())
            .field("has_authority", &self.authority.is_some())
            .field("allow_unauthenticated", &self.allow_unauthenticated)
            .finish()
    }
}

/// Refuses calls that lack the token.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct RequireToken(Security);

impl Interceptor for RequireToken {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get(HEADER).map(AsciiMetadataValue::as_bytes);
        let token = header.and_then(|header| header.strip_prefix(SCHEME.as_bytes()));
        if self.0.accepts(token.unwrap_or_default()) {
            return Ok(request);
        }
        Err(Status::unauthenticated("the node refused the token: it is wrong or missing"))
    }
}

/// Adds the token to calls.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct PresentToken(Option<AsciiMetadataValue>);

impl Interceptor for PresentToken {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert(HEADER, header.clone());
        }
        Ok(request)
    }
}

type Cause = Box<dyn std::error::Error>;

fn load<T>(
    role: &'static str,
    path: &Path,
    parse: impl FnOnce(Vec<u8>) -> Result<T, Cause>,
) -> Result<T, Error> {
    let parsed = fs::read(path).map_err(Cause::from).and_then(parse);
    parsed.map_err(|cause| Error::File { role, path: path.to_owned(), cause: cause.to_string() })
}

fn certificates(pem: Vec<u8>) -> Result<(Vec<u8>, Vec<CertificateDer<'static>>), Cause> {
    let parsed = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>()?;
    if parsed.is_empty() {
        Err("it holds no PEM certificate")?;
    }
    Ok((pem, parsed))
}
