//! kustomize and Helm install the same thing, and it works with the rights that it is given.

use std::collections::BTreeMap;
use std::fs;

use kube::config::Kubeconfig;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::tool;
use crate::harness::{Namespace, Process, ROOT, eventually, run};

/// By kind and name.
type Objects = BTreeMap<String, Value>;

fn objects(yaml: &str) -> Objects {
    let documents = serde_yaml::Deserializer::from_str(yaml);
    let objects = documents.map(|document| Value::deserialize(document).unwrap());
    let name = |object: &Value| format!("{} {}", object["kind"], object["metadata"]["name"]);
    objects.filter(Value::is_object).map(|object| (name(&object), object)).collect()
}

fn kustomized(folder: &str) -> Objects {
    objects(&run(&mut tool("kubectl", &["kustomize", folder]), "").success())
}

fn chart(args: &[&str]) -> Objects {
    let mut helm = tool("helm", &["template", "deploy/chart", "--kube-version=1.33.0"]);
    objects(&run(helm.args(args), "").success())
}

#[track_caller]
fn assert_same(kustomize: &Objects, helm: &Objects) {
    assert_eq!(Vec::from_iter(kustomize.keys()), Vec::from_iter(helm.keys()));
    // Both read the CRDs from the same files, but kustomize respells their numbers.
    for (name, object) in kustomize.iter().filter(|(name, _)| !name.contains("CustomResource")) {
        assert_eq!(object, &helm[name], "{name} differs between kustomize and Helm");
    }
}

#[test]
fn the_chart_carries_the_generated_crds() {
    for file in ["shardmaps.yaml", "shardmembers.yaml"] {
        let read = |folder| fs::read(format!("{ROOT}/{folder}/{file}")).unwrap();
        assert!(read("crds") == read("deploy/chart/crds"), "run: cp crds/* deploy/chart/crds/");
    }
}

#[test]
fn kustomize_and_helm_install_the_same_objects() {
    let mut kustomize = kustomized("deploy");
    kustomize.retain(|_, object| object["kind"] != "Namespace");
    assert_same(&kustomize, &chart(&["--include-crds", "--namespace=shardmap-system"]));
}

#[test]
fn kustomize_and_helm_confine_a_controller_in_the_same_way() {
    let mut kustomize = kustomized("deploy/namespaced");
    // What `kubectl apply --namespace` and the authorizer fill in.
    for object in kustomize.values_mut() {
        object["metadata"]["namespace"] = json!("team");
        if let Some(subject) = object.pointer_mut("/subjects/0") {
            subject["namespace"] = json!("team");
        }
    }
    assert_same(&kustomize, &chart(&["--set=namespaced=true", "--namespace=team"]));
}

#[test]
fn no_role_has_a_wildcard() {
    let objects = kustomized("deploy");
    let rules = Vec::from_iter(objects.values().filter_map(|object| object.get("rules")));
    assert_eq!(rules.len(), 7);
    assert!(!json!(rules).to_string().contains('*'));
}

#[test]
fn the_manifests_ask_for_this_version_of_the_image() {
    let wanted = json!(concat!("shardmap:", env!("CARGO_PKG_VERSION")));
    let objects =
        kustomized("deploy").into_values().chain(kustomized("examples/store").into_values());
    let image = |object: Value| object.pointer("/spec/template/spec/containers/0/image").cloned();
    assert!(json!(kustomized("examples/postgres")).to_string().contains(&wanted.to_string()));
    assert_eq!(Vec::from_iter(objects.filter_map(image)), vec![wanted; 3]);
}

#[test]
fn the_chart_refuses_a_misspelt_value() {
    let args = ["template", "deploy/chart", "--kube-version=1.33.0", "--set=namspaced=true"];
    assert!(run(&mut tool("helm", &args), "").failure().contains("namspaced"));
}

/// Makes the user `owner` an admin of the namespace, after a cluster administrator has applied
/// `installed`. No controller-manager runs here, so this binds the roles that it would aggregate.
fn make_admin(ns: &Namespace, installed: impl IntoIterator<Item = Value>) {
    let is_part_of_admin = |role: &Value| {
        let labels = &role["metadata"]["labels"];
        let label = |role| format!("rbac.authorization.k8s.io/aggregate-to-{role}");
        ["admin", "edit", "view"].iter().any(|role| labels[label(role)] == "true")
    };
    let mut roles =
        ["admin", "edit", "view"].map(|it| format!("system:aggregate-to-{it}")).to_vec();
    for role in installed.into_iter().filter(is_part_of_admin) {
        ns.apply(&role.to_string());
        roles.push(role["metadata"]["name"].as_str().unwrap().to_owned());
    }
    for role in &roles {
        ns.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user=owner"])
            .success();
    }
}

/// Applies `objects` as that user, once the authorizer has seen the bindings.
async fn apply_as_admin(ns: &Namespace, objects: impl IntoIterator<Item = Value>) {
    let may = ["auth", "can-i", "--as=owner", "patch", "shardmembers", "--subresource=status"];
    eventually("the admin's rights", async || ns.kubectl(&may).status.success().then_some(()))
        .await;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
    let apply = ["apply", "--as=owner", "--warnings-as-errors", "--filename=-"];
    ns.kubectl_with(&apply, &list.to_string()).success();
}

#[tokio::test]
async fn the_admin_of_a_namespace_can_apply_the_examples_to_it() {
    let (ns, installed) = (Namespace::new().await, kustomized("deploy"));
    for role in ["node", "router"] {
        ns.apply(&installed[&format!(r#""ClusterRole" "shardmap-{role}""#)].to_string());
    }
    make_admin(&ns, installed.into_values());
    let restricted = "pod-security.kubernetes.io/warn=restricted";
    ns.kubectl(&["label", "namespace", &ns.name, restricted]).success();
    for (folder, namespace) in [("examples/store", "store"), ("examples/postgres", "notes")] {
        let all = run(&mut tool("kubectl", &["kustomize", folder]), "").success();
        let all =
            all.replace(&format!("namespace: {namespace}"), &format!("namespace: {}", ns.name));
        apply_as_admin(&ns, objects(&all).into_values().filter(|it| it["kind"] != "Namespace"))
            .await;
    }
    let forges = ["auth", "can-i", "--as=owner", "patch", "shardmaps", "--subresource=status"];
    assert_eq!(ns.kubectl(&forges).stdout.trim(), "no");
}

#[tokio::test]
async fn a_controller_that_an_admin_has_confined_to_a_namespace_has_no_rights_beyond_it() {
    let ns = Namespace::new().await;
    let restricted = "pod-security.kubernetes.io/warn=restricted";
    ns.kubectl(&["label", "namespace", &ns.name, restricted]).success();
    let installer = fs::read_to_string(format!("{ROOT}/deploy/namespaced/installer-role.yaml"));
    make_admin(&ns, objects(&installer.unwrap()).into_values());
    apply_as_admin(&ns, kustomized("deploy/namespaced").into_values()).await;

    let token = ns.kubectl(&["create", "token", "shardmap-controller"]).success();
    let mut kubeconfig = Kubeconfig::read_from(ns.kubeconfig).unwrap();
    kubeconfig.auth_infos[0].auth_info.as_mut().unwrap().token = Some(token.trim().into());
    let file = NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &kubeconfig).unwrap();

    let mut command = ns.shardmap(&["controller", "--leader-elect", "--watch-namespace", &ns.name]);
    let controller = Process::spawn(command.env("KUBECONFIG", file.path()));
    ns.kubectl(&["apply", "--filename", "examples/overlapping-ranges.yaml"]).success();
    ns.ready("orders").await;
    assert!(!controller.log().contains("forbidden"), "{}", controller.log());

    let account = format!("--as=system:serviceaccount:{}:shardmap-controller", ns.name);
    ns.kubectl(&["get", "shardmaps", &account]).success();
    let refusal = ns.kubectl(&["get", "shardmaps", "--all-namespaces", &account]).failure();
    assert!(refusal.contains("forbidden"), "{refusal}");
}
