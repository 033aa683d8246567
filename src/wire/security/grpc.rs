//! Both ends of a gRPC connection, and their settings.

use std::{future::ready, time::Duration};

use futures::StreamExt;
use tokio::{net::TcpListener, time::timeout};
use tonic::{
    codegen::{Body, Bytes, Service, StdError},
    service::interceptor::InterceptedService,
    transport::{self, ClientTlsConfig, Endpoint, Server, ServerTlsConfig, server::TcpIncoming},
};

use super::{Error, PresentToken, RequireToken, Security};

/// Further callers wait in the listener's backlog.
const MAX_HANDSHAKES: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that is silent for this long is pinged, and dropped if it does not answer in time.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// Wide enough that a copy or a snapshot neither waits for the window nor holds up lookups.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 32 << 20;

/// A connection to a node that presents the token with every call.
pub type Channel = InterceptedService<transport::Channel, PresentToken>;

impl Security {
    /// Serves `service`, which must be wrapped in [`require_token`](Self::require_token).
    pub(crate) async fn serve<S, B>(
        &self,
        service: S,
        listener: TcpListener,
    ) -> Result<(), transport::Error>
    where
        S: Service<http::Request<tonic::body::Body>, Response = http::Response<B>>,
        S: Clone + Send + 'static,
        S::Future: Send,
        S::Error: Into<StdError> + Send,
        B: Body<Data = Bytes, Error: Into<StdError>> + Send + 'static,
    {
        let (server, incoming) = (plain_server(), Self::incoming(listener));
        let Some(identity) = &self.identity else {
            return server.serve_with_incoming(service, incoming).await;
        };
        // tonic's own TLS would keep the first certificate for good.
        let acceptor = identity.grpc.clone();
        let handshakes = incoming.map(move |stream| {
            let accepting = stream.map(|stream| acceptor.accept(stream));
            async { timeout(HANDSHAKE_TIMEOUT, accepting?).await? }
        });
        let secured = handshakes.buffer_unordered(MAX_HANDSHAKES).filter(|stream| {
            if let Err(error) = stream {
                tracing::debug!(%error, "a caller's TLS handshake failed");
            }
            ready(stream.is_ok())
        });
        server.serve_with_incoming(service, secured).await
    }

    /// The connections for [`server`](Self::server), which leaves their options to its caller.
    #[doc(hidden)]
    pub fn incoming(listener: TcpListener) -> TcpIncoming {
        TcpIncoming::from(listener).with_nodelay(Some(true))
    }

    /// A gRPC server that keeps the present certificate. Each of its services must be wrapped in
    /// [`require_token`](Self::require_token).
    #[doc(hidden)]
    pub fn server(&self) -> Result<Server, Error> {
        let Some(identity) = &self.identity else { return Ok(plain_server()) };
        let tls = ServerTlsConfig::new().identity(identity.present()).timeout(HANDSHAKE_TIMEOUT);
        plain_server().tls_config(tls).map_err(Error::Tls)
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
            let tls = ClientTlsConfig::new().domain_name(host).timeout(HANDSHAKE_TIMEOUT);
            endpoint = endpoint.tls_config_with_verifier(tls, authority).map_err(Error::Tls)?;
        }
        Ok(InterceptedService::new(endpoint.connect_lazy(), PresentToken(self.tokens.clone())))
    }
}

fn plain_server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
}
