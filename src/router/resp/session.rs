//! What one connection has agreed so far, and so what becomes of each request.

use bytes::Bytes;

use super::{
    Config, Forbidden,
    client::Client,
    memory::Pool,
    multi::{Block, Multi},
    reply::Protocol,
    request::Limits,
};
use crate::engine::command::{
    Call, Outcome, Reply, Words,
    table::{Command, Effect, Verb},
    words::{database, integer, keyword, quoted, syntax_error},
};

pub struct Session<'a> {
    config: &'a Config,
    pub protocol: Protocol,
    pub authenticated: bool,
    pub multi: Multi<'a>,
    client: Client,
}

pub enum Action<'a> {
    Run(Call),
    Exec(Block<'a>),
    Reply(Reply),
    /// Replies, and ends the connection.
    Close(Reply),
}

impl<'a> Session<'a> {
    /// The keys that it watches draw on `pool`.
    pub fn new(config: &'a Config, client: Client, pool: &'a Pool) -> Self {
        let authenticated = !config.security.requires_token();
        Self { config, protocol: Protocol::Resp2, authenticated, multi: Multi::new(pool), client }
    }

    pub fn limits(&self) -> Limits {
        if self.authenticated { Limits::TRUSTED } else { Limits::UNAUTHENTICATED }
    }

    pub fn admit(&mut self, request: Words) -> Action<'a> {
        let is_exec = request[0].eq_ignore_ascii_case(b"exec");
        let call = match Call::parse(request).and_then(|call| self.permit(call)) {
            Ok(call) => call,
            Err(refusal) => return Action::Reply(self.multi.refuse(refusal, is_exec)),
        };
        let Effect::Router(verb) = call.command.effect else { return self.multi.take(call) };
        let outcome = match verb {
            Verb::Quit => return Action::Close(Reply::OK),
            Verb::Reset => Ok(self.reset()),
            Verb::Exec => return self.multi.exec().map_or_else(Action::Reply, Action::Exec),
            Verb::Discard => self.multi.discard(),
            Verb::Multi | Verb::Watch | Verb::Auth | Verb::Hello if self.multi.is_open() => {
                let name = call.command.name;
                let refusal = format!("Command '{name}' not allowed inside a transaction");
                Err(self.multi.refuse(Reply::error(refusal), false))
            }
            Verb::Multi => Ok(self.multi.open()),
            Verb::Auth => self.auth(call.words()),
            Verb::Hello => self.hello(call.words()),
            _ => return self.multi.take(call),
        };
        match outcome {
            // A wrong token ends the connection, so that guesses cannot be pipelined.
            Err(Reply::Error(text)) if text.starts_with("WRONGPASS") => {
                Action::Close(Reply::Error(text))
            }
            Ok(reply) | Err(reply) => Action::Reply(reply),
        }
    }

    /// The reply of a command about this connection that may stand in a transaction, if it is one.
    pub fn answer(&mut self, call: &Call) -> Option<Reply> {
        let outcome = match call.command.effect {
            Effect::Router(Verb::Select) => database(&call.words()[1]).map(|()| Reply::OK),
            Effect::Router(Verb::Client) => self.client.answer(call.words(), self.protocol),
            Effect::Router(Verb::Unwatch) => Ok(self.multi.unwatch()),
            _ => return None,
        };
        Some(outcome.unwrap_or_else(|error| error))
    }

    fn permit(&self, call: Call) -> Result<Call, Reply> {
        let Command { name, effect, .. } = call.command;
        let is_greeting =
            matches!(effect, Effect::Router(Verb::Auth | Verb::Hello | Verb::Quit | Verb::Reset));
        let forbids = |forbidden: &Forbidden| match forbidden {
            Forbidden::FlushDb => matches!(effect, Effect::Router(Verb::Flush)),
            Forbidden::Keys => matches!(effect, Effect::Router(Verb::Keys)),
            Forbidden::DbSize => matches!(effect, Effect::Router(Verb::DbSize)),
            Forbidden::Writes => call.command.writes(),
        };
        if !self.authenticated && !is_greeting {
            Err(no_token())
        } else if self.config.forbidden.iter().any(forbids) {
            Err(Reply::Error(format!("NOPERM this router's --forbid covers the '{name}' command")))
        } else {
            Ok(call)
        }
    }

    fn reset(&mut self) -> Reply {
        self.multi.clear();
        self.client.reset();
        self.protocol = Protocol::Resp2;
        self.authenticated = !self.config.security.requires_token();
        Reply::status("RESET")
    }

    fn auth(&mut self, words: &[Bytes]) -> Outcome {
        match words {
            [_, token] => self.authenticate(b"default", token)?,
            [_, user, token] => self.authenticate(user, token)?,
            _ => return Err(syntax_error()),
        }
        Ok(Reply::OK)
    }

    fn hello(&mut self, words: &[Bytes]) -> Outcome {
        let protocol = match words.get(1).map(|version| integer(version)) {
            None => self.protocol,
            Some(Ok(2)) => Protocol::Resp2,
            Some(Ok(3)) => Protocol::Resp3,
            Some(Ok(_)) => Err(Reply::Error("NOPROTO unsupported protocol version".into()))?,
            Some(Err(_)) => {
                Err(Reply::error("Protocol version is not an integer or out of range"))?
            }
        };
        let (mut options, mut name) = (words.get(2..).unwrap_or_default(), None);
        while let [option, rest @ ..] = options {
            options = match (&keyword(option)[..], rest) {
                (b"auth", [user, token, rest @ ..]) => {
                    self.authenticate(user, token).map(|()| rest)?
                }
                (b"setname", [given, rest @ ..]) => {
                    name = Some(given);
                    rest
                }
                _ => {
                    Err(Reply::error(format!("Syntax error in HELLO option '{}'", quoted(option))))?
                }
            };
        }
        if !self.authenticated {
            return Err(no_token());
        }
        name.map(|name| self.client.set_name(name)).transpose()?;
        self.protocol = protocol;
        Ok(Reply::map([
            ("server", Reply::text("shardmap")),
            ("version", Reply::text(env!("CARGO_PKG_VERSION"))),
            ("proto", Reply::Integer(protocol as i64)),
            ("id", Reply::Integer(self.client.id)),
            ("mode", Reply::text("standalone")),
            ("role", Reply::text("master")),
            ("modules", Reply::Array(Vec::new())),
        ]))
    }

    fn authenticate(&mut self, user: &[u8], token: &[u8]) -> Result<(), Reply> {
        let security = &self.config.security;
        if !security.requires_token() {
            return Err(Reply::error(
                "AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        } else if !security.accepts(token) || user != b"default" {
            let refusal = "WRONGPASS invalid username-password pair or user is disabled.";
            return Err(Reply::Error(refusal.into()));
        }
        self.authenticated = true;
        Ok(())
    }
}

fn no_token() -> Reply {
    Reply::Error("NOAUTH Authentication required.".into())
}
