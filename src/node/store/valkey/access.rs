//! How a server is reached: its address, and the password and authority that may change.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult,
    TlsCertificates, aio::MultiplexedConnection,
};

use crate::{
    node::store::{Error, Options},
    wire::security::{
        file::{Cause, Reloaded, Source},
        tls,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Access {
    server: ConnectionInfo,
    password: Option<Reloaded<String>>,
    /// As PEM.
    authority: Option<Reloaded<Vec<u8>>>,
}

impl Access {
    pub fn new(url: &str, options: &Options) -> Result<Self, Error> {
        let unsuitable = |advice: &str| Error::Unsuitable(advice.into());
        let server = (url.into_connection_info()).map_err(|_| {
            unsuitable("its URL must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]")
        })?;
        let has_tls = matches!(server.addr(), ConnectionAddr::TcpTls { .. });
        if options.authority_file.is_some() && !has_tls {
            return Err(unsuitable("it has an authority, so its URL must start with rediss://"));
        }
        if options.password_file.is_some() && server.redis_settings().password().is_some() {
            return Err(unsuitable("it has a password file, so its URL must have no password"));
        }
        let password = (options.password_file.as_deref())
            .map(|path| Reloaded::of_one(Source::new("store's password", path), password));
        let authority = (options.authority_file.as_deref()).map(|path| {
            let server = server.clone();
            Reloaded::of_one(Source::new("store's authority", path), move |pem| {
                authority(&server, pem)
            })
        });
        Ok(Self {
            server,
            password: password.transpose().map_err(|error| unsuitable(&error.to_string()))?,
            authority: authority.transpose().map_err(|error| unsuitable(&error.to_string()))?,
        })
    }

    /// A new connection, with the password and the authority as they are now.
    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut server = self.server.clone();
        if let Some(password) = &self.password {
            let settings = server.redis_settings().clone().set_password(password.get().as_str());
            server = server.set_redis_settings(settings);
        }
        let client = match self.authority.as_ref().map(|pem| pem.get().to_vec()) {
            None => Client::open(server)?,
            root_cert => {
                Client::build_with_tls(server, TlsCertificates { client_tls: None, root_cert })?
            }
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        client.get_multiplexed_async_connection_with_config(&config).await
    }
}

fn password(contents: &[u8]) -> Result<String, Cause> {
    match str::from_utf8(contents)?.lines().collect::<Vec<_>>()[..] {
        [only] if !only.is_empty() => Ok(only.to_owned()),
        _ => Err("it must have one line")?,
    }
}

fn authority(server: &ConnectionInfo, pem: &[u8]) -> Result<Vec<u8>, Cause> {
    tls::roots(pem)?;
    // The client refuses a file in which any certificate is bad.
    let certificates = TlsCertificates { client_tls: None, root_cert: Some(pem.to_vec()) };
    Client::build_with_tls(server.clone(), certificates)?;
    Ok(pem.to_vec())
}
