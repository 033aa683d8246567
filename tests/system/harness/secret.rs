//! A Secret as a pod sees it, and certificates to put in one.

use std::fs;
use std::os::unix::fs::symlink;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::reaper::REAPER;

/// Each file is a link through `..data`, which the kubelet swaps for a link to another folder.
pub struct Secret(TempDir);

impl Secret {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let secret = Self(TempDir::new_in(&REAPER.scratch).unwrap());
        secret.update(files);
        for (name, _) in files {
            symlink(format!("..data/{name}"), secret.path(name)).unwrap();
        }
        secret
    }

    /// Changes these files at once, and keeps the others.
    pub fn update(&self, files: &[(&str, &str)]) {
        let version = TempDir::new_in(&self.0).unwrap().keep();
        for kept in fs::read_dir(self.path("..data")).into_iter().flatten().flatten() {
            fs::copy(kept.path(), version.join(kept.file_name())).unwrap();
        }
        for (name, contents) in files {
            fs::write(version.join(name), contents).unwrap();
        }
        symlink(version, self.path("..next")).unwrap();
        fs::rename(self.path("..next"), self.path("..data")).unwrap();
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}

/// A private authority, and a certificate for 127.0.0.1 that it has signed, as PEM.
pub struct Issued {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Issued {
    pub fn by(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &authority).unwrap().pem();
        Self { authority: authority.pem(), certificate, key: key.serialize_pem() }
    }
}
