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
        // A server whose memory or disk is full would refuse a new session, but can still be read.
        let replies = error.clone().into_server_errors().unwrap_or_default();
        // One that fills up after a transaction was queued gives the cause in its refusal of EXEC.
        let says = |code| {
            replies.iter().map(|(_, reply)| reply).find(|reply| {
                reply.code() == code
                    || reply.details().is_some_and(|text| text.contains(&format!(": {code} ")))
            })
        };
        match (says("OOM"), says("MISCONF")) {
            (Some(full), _) => Self::Full(full.to_string()),
            (_, Some(unsaved)) => Self::Clean(Error::failed(unsaved)),
            _ => Self::Broken(error.to_string()),
        }
    }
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
