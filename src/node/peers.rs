//! Connections to other nodes.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;

use super::Node;
use crate::{
    engine::layout::{Holders, Name},
    retry::Backoff,
    wire::security::Channel,
};

/// Each kind of work has its own, so that no probe waits behind a copy.
#[derive(Default)]
pub(super) struct Peers {
    /// By node, with the address that each goes to.
    channels: Mutex<HashMap<String, (String, Channel)>>,
}

impl Peers {
    /// Makes a call to `peer`. After a failure it connects anew: a connection may have gone silent.
    pub(super) async fn call<T, Call: Future<Output = Result<T, String>>>(
        &self,
        node: &Node,
        peer: &str,
        call: impl FnOnce(Channel) -> Call,
    ) -> Result<T, String> {
        let outcome = call(self.channel(node, peer)?).await;
        outcome.inspect_err(|_| drop(self.channels.lock().remove(peer)))
    }

    /// Calls until one of `sources` answers. Meanwhile the member says `complaint`, and why.
    pub(super) async fn ask_any<T, Call: Future<Output = Result<T, String>>>(
        &self,
        node: &Node,
        sources: &Holders,
        complaint: &str,
        call: impl Fn(&str, Channel) -> Call,
    ) -> (Name, T) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(500));
        let mut has_failed = false;
        loop {
            let mut causes = Vec::new();
            for source in sources {
                match self.call(node, source, |channel| call(source, channel)).await {
                    Ok(answer) => {
                        if has_failed {
                            node.set_message(None);
                        }
                        return (source.clone(), answer);
                    }
                    Err(cause) => causes.push(format!("{source}: {cause}")),
                }
            }
            has_failed = true;
            causes.extend(sources.is_empty().then(|| "any holder: none is in sync".to_owned()));
            node.set_message(Some(format!("{complaint} {}", causes.join("; "))));
            backoff.wait().await;
        }
    }

    fn channel(&self, node: &Node, peer: &str) -> Result<Channel, String> {
        let members = node.followed.members.borrow();
        let address = members.get(peer).and_then(|member| member.status.as_ref()?.address.as_ref());
        let address = address.ok_or("it has reported no address")?;
        let mut channels = self.channels.lock();
        if let Some((_, channel)) = channels.get(peer).filter(|(known, _)| known == address) {
            return Ok(channel.clone());
        }
        let channel = node.config.security.channel(address).map_err(|error| error.to_string())?;
        channels.insert(peer.to_owned(), (address.clone(), channel.clone()));
        Ok(channel)
    }
}

/// A member that serves no gRPC cannot be asked, so its reports must do.
pub(super) fn has_no_port(node: &Node, peer: &str) -> bool {
    let members = node.followed.members.borrow();
    let report = members.get(peer).and_then(|member| member.status.as_ref());
    report.is_some_and(|report| report.address.is_none())
}
