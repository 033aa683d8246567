//! Addresses that others are to connect to.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use http::uri::Authority;

pub fn host_and_port(text: &str) -> Result<String> {
    const FORM: &str = "write HOST:PORT, such as db-0.db:8080 or [::1]:8080";
    let address: Authority = text.parse().context(FORM)?;
    let host = address.host().trim_matches(['[', ']']);
    ensure!(!host.is_empty() && address.port_u16() > Some(0) && !text.contains('@'), FORM);
    let is_wildcard = host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    ensure!(!is_wildcard, "others cannot connect to {host}");
    Ok(text.to_owned())
}
