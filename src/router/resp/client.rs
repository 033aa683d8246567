//! `CLIENT`: what a connection says of itself.

use std::{net::SocketAddr, time::Instant};

use bytes::Bytes;

use super::{reply::Protocol, server::help};
use crate::engine::command::{
    Outcome, Reply,
    words::{check_size, keyword, quoted},
};

const MAX_NAME_BYTES: usize = 1 << 10;

pub struct Client {
    pub id: i64,
    address: SocketAddr,
    since: Instant,
    name: String,
    library: String,
    library_version: String,
}

impl Client {
    pub fn new(id: i64, address: SocketAddr) -> Self {
        let (name, library, library_version) = Default::default();
        Self { id, address, since: Instant::now(), name, library, library_version }
    }

    pub fn reset(&mut self) {
        self.name.clear();
    }

    pub fn set_name(&mut self, name: &[u8]) -> Result<(), Reply> {
        checked("Client names", name).map(|name| self.name = name)
    }

    pub fn answer(&mut self, words: &[Bytes], protocol: Protocol) -> Outcome {
        match (&keyword(&words[1])[..], &words[2..]) {
            (b"id", []) => return Ok(Reply::Integer(self.id)),
            (b"getname", []) if self.name.is_empty() => return Ok(Reply::Null),
            (b"getname", []) => return Ok(Reply::text(&self.name)),
            // A router's other clients are a chance few of the map's, so it lists only this one.
            (b"info", []) | (b"list", _) => return Ok(self.describe(protocol)),
            (b"setname", [name]) => self.set_name(name)?,
            (b"setinfo", [field, text]) => match &keyword(field)[..] {
                b"lib-name" => self.library = checked("lib-name", text)?,
                b"lib-ver" => self.library_version = checked("lib-ver", text)?,
                _ => return Err(Reply::error(format!("Unrecognized option '{}'", quoted(field)))),
            },
            // Nothing is evicted, and no command is redirected.
            (b"no-evict" | b"no-touch", [_]) | (b"capa", [_, ..]) => {}
            _ => return help(&words[0]),
        }
        Ok(Reply::OK)
    }

    fn describe(&self, protocol: Protocol) -> Reply {
        let Self { id, address, since, name, library, library_version } = self;
        Reply::text(format!(
            "id={id} addr={address} name={name} age={} idle=0 flags=N db=0 sub=0 psub=0 \
             user=default resp={} lib-name={library} lib-ver={library_version}\n",
            since.elapsed().as_secs(),
            protocol as u8,
        ))
    }
}

fn checked(what: &str, text: &[u8]) -> Result<String, Reply> {
    check_size("name", text, MAX_NAME_BYTES)?;
    if !text.iter().all(u8::is_ascii_graphic) {
        let refusal = format!("{what} cannot contain spaces, newlines or special characters.");
        return Err(Reply::error(refusal));
    }
    Ok(String::from_utf8_lossy(text).into_owned())
}
