//! Opens the store, and reads what it says of itself.

use crate::{
    engine::protocol::{
        STATE_FORMAT_VERSION, State,
        node::{Reconciler, custody::Evidence},
    },
    node::{
        Node,
        store::{Error, random_id},
    },
};

pub(super) async fn open(node: &Node) -> Result<Reconciler, Error> {
    let opened = node.store.open().await?;
    let provenance = node.store.provenance().await?;
    let former = provenance.former.and_then(|former| Some((former.store_id, former.state?)));
    let evidence = Evidence {
        store_id: opened.store_id,
        state: opened.state.as_deref().map(parse).transpose()?,
        former: former.map(|(id, state)| parse(&state).map(|state| (id, state))).transpose()?,
        changes: node.store.changes(),
        owner: provenance.owner,
    };
    let is_new = evidence.state.is_none() && evidence.former.is_none();
    let report = node.report.borrow().clone();
    let reconciler = Reconciler::new(&node.config.name, evidence, report, &random_id());
    tracing::info!(store = ?reconciler.store_id(), is_new, "opened the store");
    Ok(reconciler)
}

pub(super) fn parse(json: &[u8]) -> Result<State, Error> {
    let unreadable = |cause| Error::Unreadable(format!("the node's state: {cause}"));
    let state: State = serde_json::from_slice(json).map_err(|e| unreadable(e.to_string()))?;
    if state.format_version > STATE_FORMAT_VERSION {
        return Err(unreadable(format!("format {} is a later release's", state.format_version)));
    }
    Ok(state)
}
