//! Why a call failed, and whether its session can go on.

use redis::RedisError;

use crate::node::store::Error;

pub enum Failure {
    /// Nothing more can be learned or done in this session.
    Broken(String),
    /// The server is at its `maxmemory`, and changed nothing.
    Full(String),
    /// The call failed and left no doubt behind.
    Clean(Error),
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        // A server that refuses writes would refuse a new session, but this one can still read.
        if let Some(full) = refusal(&error, "OOM") {
            return Self::Full(full);
        }
        if let Some(cause) = refusal(&error, "NOPERM") {
            return Self::Clean(Error::failed(format!("the server's ACL is too narrow: {cause}")));
        }
        match ["MISCONF", "NOREPLICAS"].into_iter().find_map(|code| refusal(&error, code)) {
            Some(cause) => Self::Clean(Error::Failed(cause)),
            None => Self::Broken(error.to_string()),
        }
    }
}

/// The server's words, if it refused a command with this code.
pub fn refusal(error: &RedisError, code: &str) -> Option<String> {
    let replies = error.clone().into_server_errors()?;
    replies.iter().find_map(|(_, reply)| {
        let details = reply.details().unwrap_or_default();
        // A cause that arises after a transaction was queued is given in the refusal of EXEC.
        let says_so = reply.code() == code || details.contains(&format!(": {code} "));
        says_so.then(|| format!("{} {details}", reply.code()))
    })
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Clean(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Broken(cause) | Failure::Full(cause) => Self::Failed(cause),
            Failure::Clean(error) => error,
        }
    }
}

pub fn disturbed() -> Failure {
    Failure::Broken("something else changed the store's keys".into())
}
