//! Scans of other nodes' stores.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    api::follow::addresses,
    engine::{
        layout::{Holders, Name},
        protocol::View,
    },
    node::Node,
    retry::Backoff,
    wire::{
        self,
        proto::{ScanReply, ScanRequest},
    },
};

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Peers<'a> {
    node: &'a Node,
    view: &'a View,
    /// By address, so that a node that moves is reached anew.
    clients: Mutex<HashMap<String, wire::Client>>,
}

impl<'a> Peers<'a> {
    pub(super) fn new(node: &'a Node, view: &'a View) -> Self {
        Self { node, view, clients: Mutex::default() }
    }

    /// Asks until one of `sources` answers. Meanwhile the member says `complaint`, and why.
    pub(super) async fn ask_any(
        &self,
        sources: &Holders,
        request: ScanRequest,
        complaint: &str,
    ) -> (Name, ScanReply) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(500));
        let mut has_failed = false;
        loop {
            let mut causes = Vec::new();
            for source in sources {
                match self.ask(source, request.clone()).await {
                    Ok(page) => {
                        if has_failed {
                            self.node.set_message(None);
                        }
                        return (source.clone(), page);
                    }
                    Err(cause) => causes.push(format!("{source}: {cause}")),
                }
            }
            has_failed = true;
            self.node.set_message(Some(format!("{complaint} {}", causes.join("; "))));
            backoff.wait().await;
        }
    }

    async fn ask(&self, source: &str, mut request: ScanRequest) -> Result<ScanReply, String> {
        request.fence = self.view.fence(source).map(Into::into);
        let mut client = self.client(source)?;
        let reply = timeout(PAGE_TIMEOUT, client.scan(request)).await.map_err(|e| e.to_string())?;
        reply.map(tonic::Response::into_inner).map_err(|status| wire::cause(&status))
    }

    fn client(&self, source: &str) -> Result<wire::Client, String> {
        let members = self.node.followed.members.borrow();
        let found = addresses(&members).find(|(node, _)| *node == source);
        let (_, address) = found.ok_or("it has reported no address")?;
        let mut clients = self.clients.lock();
        if !clients.contains_key(address) {
            let client = wire::client(&self.node.config.security, address);
            clients.insert(address.clone(), client.map_err(|error| error.to_string())?);
        }
        Ok(clients[address].clone())
    }
}
