//! Certificates and authorities. Each handshake takes them as their files last had them.

use std::{path::Path, sync::Arc};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
        client::{
            WebPkiServerVerifier,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        crypto::CryptoProvider,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
        server::{ClientHello, NoServerSessionStorage, ResolvesServerCert},
        sign::CertifiedKey,
    },
};
use tonic::transport;

use super::{
    Error,
    file::{Cause, Reloaded, Source},
};

/// What a port proves itself with.
#[derive(Clone)]
pub(super) struct Identity {
    pair: Reloaded<Pair>,
    pub(super) grpc: TlsAcceptor,
    pub(super) plain: TlsAcceptor,
}

/// A certificate chain, and the key that belongs to it.
struct Pair {
    key: Arc<CertifiedKey>,
    pem: transport::Identity,
}

impl Identity {
    pub(super) fn follow(certificate: &Path, key: &Path) -> Result<Self, Error> {
        let sources = [Source::new("TLS certificate", certificate), Source::new("TLS key", key)];
        let pair = Reloaded::of(sources, |[chain, key]| {
            let (chain_pem, chain) = chain.parse(|pem| Ok((pem.to_vec(), certificates(pem)?)))?;
            key.parse(|pem| {
                // The parser's own error may quote the key.
                let key =
                    PrivateKeyDer::from_pem_slice(pem).or(Err("it holds no PEM private key"))?;
                let key = match CertifiedKey::from_der(chain, key, &provider()) {
                    Err(rustls::Error::InconsistentKeys(_)) => {
                        Err("it does not belong to the certificate")?
                    }
                    key => Arc::new(key?),
                };
                Ok(Pair { key, pem: transport::Identity::from_pem(chain_pem, pem) })
            })
        })?;
        let plain = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for both versions")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(pair.clone()));
        let mut grpc = plain.clone();
        grpc.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session shows no certificate, so it would outlive a withdrawn authority.
        grpc.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self { pair, grpc: Arc::new(grpc).into(), plain: Arc::new(plain).into() })
    }

    pub(super) fn present(&self) -> transport::Identity {
        self.pair.get().pem.clone()
    }
}

impl ResolvesServerCert for Reloaded<Pair> {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get().key.clone())
    }
}

/// Trusts every certificate of one file.
#[derive(Debug)]
pub(super) struct Authority(Reloaded<Arc<WebPkiServerVerifier>>);

impl Authority {
    pub(super) fn follow(path: &Path) -> Result<Self, Error> {
        let verifier = Reloaded::of_one(Source::new("TLS authority", path), |pem| {
            Ok(WebPkiServerVerifier::builder_with_provider(roots(pem)?.into(), provider())
                .build()?)
        });
        verifier.map(Self)
    }
}

impl ServerCertVerifier for Authority {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.get().verify_server_cert(certificate, intermediates, name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.get().verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.get().verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.get().supported_verify_schemes()
    }
}

/// The authorities in a PEM file. A system's bundle may have some that are of no use.
pub(crate) fn roots(pem: &[u8]) -> Result<RootCertStore, Cause> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(pem)?);
    if roots.is_empty() {
        Err("none of its certificates can be read")?;
    }
    Ok(roots)
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Cause> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    match parsed.map_err(|_| "its PEM is cut short or malformed")? {
        none if none.is_empty() => Err("it holds no PEM certificate")?,
        parsed => Ok(parsed),
    }
}

#[expect(deprecated, reason = "kube and tonic use ring too; the docs state its limits")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
