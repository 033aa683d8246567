//! Which proxy leads to the API server, by kubectl's rules.
//!
//! kube has rules of its own: it lets `NO_PROXY` overrule a kubeconfig, matches no subdomains, and
//! sends loopback through the proxy.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use http::Uri;
use ipnet::IpNet;
use itertools::Itertools;

/// The proxy for `server`: the kubeconfig's `proxy-url`, or else what the variables say.
pub fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse(url).context("the kubeconfig's proxy-url is wrong").map(Some);
    }
    let either_case = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|set| !set.is_empty())
    };
    let is_plain = server.scheme_str() == Some("http");
    let (name, default_port) = if is_plain { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let exempt = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct = host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
        || exempt.split(',').any(|entry| exempts(entry.trim(), &host, port));
    let url = either_case(name).filter(|_| !is_direct);
    url.map(|url| parse(&url).with_context(|| format!("{name} is wrong"))).transpose()
}

/// No error repeats the URL, which may hold a password.
fn parse(url: &str) -> Result<Uri> {
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let url: Uri = url.parse()?;
    let is_known = matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    ensure!(is_known, "it must start with http://, https:// or socks5://");
    Ok(url)
}

/// Whether one entry of `NO_PROXY` names the server.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        return entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address))
            || entry.parse() == Ok(address)
            || entry.parse() == Ok(SocketAddr::new(address, port));
    }
    let domain = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    match domain.strip_prefix("*.").or_else(|| domain.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))),
    }
}

/// `NO_PROXY` without the entries that kubectl skips and kube fails on, such as the empty one that
/// a last comma leaves. `None` if it can stay as it is.
pub fn tidied_no_proxy(no_proxy: &str) -> Option<String> {
    let is_readable = |entry: &&str| {
        entry.parse::<IpNet>().is_ok()
            || entry.parse::<IpAddr>().is_ok()
            || entry.parse::<Uri>().is_ok_and(|uri| uri.host().is_some())
    };
    let entries = || no_proxy.split(',').map(str::trim);
    if entries().contains(&"*") {
        return (no_proxy != "*").then(|| "*".to_owned());
    }
    (!entries().all(|entry| is_readable(&entry))).then(|| entries().filter(is_readable).join(","))
}
