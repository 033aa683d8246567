//! Finds out at the start whether the server's ACL forbids what a later step would need.

use redis::{Cmd, RedisError};

use super::{
    access::Access,
    failure::{Failure, refusal},
    keys::Keys,
};

/// No field of the hash and no entry of the index.
const ABSENT: &str = "-";

/// Tries, to no effect, the commands that opening the store would not show to be forbidden.
pub async fn check(access: &Access, keys: &Keys) -> Result<(), Failure> {
    let mut connection = access.connect().await?;
    let Keys { slots, loose, packs } = keys;
    let no_key = &format!("{slots}{ABSENT}");
    let probes: [(&str, &[&str]); _] = [
        ("HGET", &[slots, ABSENT]),
        ("HSTRLEN", &[slots, ABSENT]),
        ("HDEL", &[slots, ABSENT]),
        ("UNLINK", &[no_key]),
        ("ZADD", &[loose, "XX", "0", ABSENT]),
        ("ZREM", &[packs, ABSENT]),
        ("ZRANGEBYLEX", &[loose, "+", "-"]),
        // Without it, the commands of a transaction would apply one by one.
        ("MULTI", &[]),
        ("EXEC", &[]),
    ];
    for (name, arguments) in probes {
        let outcome = Cmd::new().arg(name).arg(arguments).exec_async(&mut connection).await;
        refuse_if_forbidden(outcome)?;
    }
    Ok(())
}

/// Any other refusal, such as of a full server, shows that the command is allowed.
fn refuse_if_forbidden(outcome: redis::RedisResult<()>) -> Result<(), Failure> {
    let is_reply = |error: &RedisError| error.clone().into_server_errors().is_some();
    match outcome {
        Err(error) if is_reply(&error) && refusal(&error, "NOPERM").is_none() => Ok(()),
        outcome => Ok(outcome?),
    }
}
