//! What one connection has agreed so far, and so what becomes of each request.

use bytes::Bytes;

use super::{
    command::{Command, Credentials, Data},
    reply::{Protocol, Reply},
    request::Limits,
};
use crate::wire::security::Security;

const NO_TRANSACTIONS: &str = "transactions are not supported; use a pipeline without MULTI";

pub struct Session<'a> {
    security: &'a Security,
    pub protocol: Protocol,
    pub authenticated: bool,
    /// Clients send a whole transaction before they read the refusal of its `MULTI`.
    in_refused_transaction: bool,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Run(Data),
    Reply(Reply),
    /// Replies, and ends the connection.
    Close(Reply),
}

impl<'a> Session<'a> {
    pub fn new(security: &'a Security) -> Self {
        let authenticated = !security.requires_token();
        Self { security, protocol: Protocol::Resp2, authenticated, in_refused_transaction: false }
    }

    pub fn limits(&self) -> Limits {
        if self.authenticated { Limits::TRUSTED } else { Limits::UNAUTHENTICATED }
    }

    pub fn admit(&mut self, request: &[Bytes]) -> Action {
        Action::Reply(match Command::parse(request) {
            Command::Quit => return Action::Close(Reply::OK),
            Command::Auth(credentials) => match self.authenticate(&credentials) {
                Ok(()) => Reply::OK,
                Err(refusal) => return refusal,
            },
            Command::Hello(protocol, credentials) => return self.hello(protocol, credentials),
            _ if !self.authenticated => no_token(),
            Command::Multi => {
                self.in_refused_transaction = true;
                Reply::error(NO_TRANSACTIONS)
            }
            Command::EndMulti => {
                self.in_refused_transaction = false;
                Reply::error(NO_TRANSACTIONS)
            }
            _ if self.in_refused_transaction => Reply::error(NO_TRANSACTIONS),
            Command::Answer(reply) => reply,
            Command::Data(data) => return Action::Run(data),
        })
    }

    fn hello(&mut self, protocol: Option<Protocol>, credentials: Option<Credentials>) -> Action {
        if let Some(Err(refusal)) = credentials.map(|presented| self.authenticate(&presented)) {
            return refusal;
        }
        if !self.authenticated {
            return Action::Reply(no_token());
        }
        self.protocol = protocol.unwrap_or(self.protocol);
        Action::Reply(Reply::Map(vec![
            ("server", Reply::text("shardmap")),
            ("version", Reply::text(env!("CARGO_PKG_VERSION"))),
            ("proto", Reply::Integer(self.protocol as i64)),
            ("mode", Reply::text("standalone")),
            ("role", Reply::text("master")),
            ("modules", Reply::Array(Vec::new())),
        ]))
    }

    /// A wrong token ends the connection, so that guesses cannot be pipelined.
    fn authenticate(&mut self, Credentials { user, token }: &Credentials) -> Result<(), Action> {
        if !self.security.requires_token() {
            return Err(Action::Reply(Reply::error("AUTH was sent, but this router has no token")));
        }
        if !self.security.accepts(token) || user.as_ref().is_some_and(|user| user != "default") {
            let refusal = "WRONGPASS the token is wrong, or the user is not 'default'";
            return Err(Action::Close(Reply::Error(refusal.into())));
        }
        self.authenticated = true;
        Ok(())
    }
}

fn no_token() -> Reply {
    Reply::Error("NOAUTH Authentication required.".into())
}
