//! The download branch of `scripts/tools`, against a local archive.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sha2::{Digest, Sha512};
use tempfile::TempDir;

use super::tool;
use crate::harness::{ROOT, Ran, run};

/// Lays `home/envtest.tar.gz` out like the official archive, and returns its hash.
fn pack(home: &Path) -> String {
    let folder = home.join("controller-tools/envtest");
    fs::create_dir_all(&folder).unwrap();
    for program in ["etcd", "kube-apiserver", "kubectl"] {
        fs::write(folder.join(program), program).unwrap();
        fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut tar = tool("tar", &["-czf", "envtest.tar.gz", "controller-tools"]);
    run(tar.current_dir(home), "").success();
    let hash = Sha512::digest(fs::read(home.join("envtest.tar.gz")).unwrap());
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An empty `hash` leaves the published one in force.
fn install(home: &Path, hash: &str) -> Ran {
    let mut script = tool(&format!("{ROOT}/scripts/tools"), &[]);
    script.env_remove("KUBEBUILDER_ASSETS").env("SHARDMAP_CACHE", home.join("cache"));
    script.env("ENVTEST_URL", format!("file://{}/envtest.tar.gz", home.display()));
    run(script.env("ENVTEST_SHA512", hash), "")
}

#[test]
fn an_archive_with_the_right_hash_is_unpacked_once() {
    let home = TempDir::new().unwrap();
    let hash = pack(home.path());
    let folder = install(home.path(), &hash).success();
    assert_eq!(fs::read_to_string(Path::new(folder.trim()).join("etcd")).unwrap(), "etcd");

    fs::remove_file(home.path().join("envtest.tar.gz")).unwrap();
    assert_eq!(install(home.path(), &hash).success(), folder);
}

#[test]
fn an_archive_that_is_not_the_published_one_is_refused_and_leaves_nothing() {
    let home = TempDir::new().unwrap();
    let hash = pack(home.path());
    assert!(install(home.path(), "").failure().contains(&format!("SHA-512 is {hash}, not")));
    assert_eq!(fs::read_dir(home.path().join("cache")).unwrap().count(), 0);
}
