//! Probes the nodes that the engine's detector watches, and reports what it makes of the answers.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tonic::{Code, Response, Status};

use crate::{
    engine::{
        layout::Name,
        protocol::{
            node::{Caller, Rejected},
            replication::{Ask, PEER_LEASE, PROBE_INTERVAL, Trouble},
        },
    },
    node::{Node, peers::has_no_port, serve::Serving},
    wire::{
        self,
        proto::{self, ProbeReply, ProbeRequest},
    },
};

/// How long a store may be stuck before its node says so, with replication and without.
const STORE_PATIENCE: Duration = Duration::from_millis(1250);
const STORE_PATIENCE_UNREPLICATED: Duration = Duration::from_secs(3);
/// After this long it asks for no more leases, so that they are nearly over if it is left out.
const STORE_PATIENCE_FOR_LEASES: Duration = Duration::from_millis(500);
/// A status may be large, and a peer that is behind may be unable to store it.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(2);
const HAND_BACK_DEADLINE: Duration = Duration::from_secs(1);
/// How long a node that is told to stop waits to be left out. It may not be one that can be spared.
const LEAVE_DEADLINE: Duration = Duration::from_secs(3);

pub(in crate::node) async fn run(node: Arc<Node>) -> Infallible {
    let (node, replication) = (&*node, &node.replication);
    let mut ticks = interval(PROBE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut under_way = FuturesUnordered::new();
    // The peers that are behind, and when each is due to be sent the status.
    let mut behind = HashMap::<Name, Instant>::new();
    loop {
        let is_due = tokio::select! {
            _ = ticks.tick() => {
                replication.change_leases(|leases, now| leases.handle_timeout(now));
                let has_heard_a_router = replication.has_heard_a_router.swap(false, Relaxed);
                let is_due = replication.detector.lock().handle_tick(has_heard_a_router);
                report(node);
                is_due
            }
            () = replication.prompt.notified() => true,
            Some((peer, is_behind)) = under_way.next() => {
                if is_behind {
                    behind.entry(peer).or_insert_with(Instant::now);
                } else {
                    behind.remove(&peer);
                }
                false
            }
        };
        let Some(serving) = node.admission.current().filter(|_| is_due) else { continue };
        for peer in watched(node) {
            let due = behind.get_mut(&peer).filter(|due| **due <= Instant::now());
            let with_status = due.map(|due| *due = Instant::now() + CATCH_UP_INTERVAL).is_some();
            let serving = serving.clone();
            under_way.push(async move {
                (peer.clone(), probe(node, &serving, &peer, with_status).await)
            });
        }
    }
}

/// Tells each peer that writes need not wait for this node's lease. Later probes say so too.
pub(in crate::node) async fn hand_back(node: &Node) {
    let Some(serving) = node.admission.current() else { return };
    node.replication.handing_back.store(serving.view().sequence(), Relaxed);
    let serving = &*serving;
    // A peer that is behind holds each probe for a moment, and then takes no notice of it.
    let insist = |peer: Name| async move { while probe(node, serving, &peer, false).await {} };
    _ = timeout(HAND_BACK_DEADLINE, join_all(watched(node).into_iter().map(insist))).await;
}

/// Says that the node is stopping, and goes on serving until writes leave it out.
pub(in crate::node) async fn leave(node: &Node) {
    node.health.note_stopping();
    report(node);
    let (name, mut reports) = (&node.config.name, node.report.subscribe());
    let has_left = reports.wait_for(|report| {
        node.admission.current().is_none_or(|serving| {
            let view = serving.view();
            !view.is_replicated()
                || view.fence(name).is_none()
                || view.is_left_out(name) && report.heard_sequence == view.sequence()
        })
    });
    if timeout(LEAVE_DEADLINE, has_left).await.is_err() {
        tracing::warn!("stopping although writes still need this node");
    }
}

/// Answers another node's probe, or a router's.
pub(in crate::node) async fn answer(
    node: &Node,
    mut request: ProbeRequest,
) -> Result<ProbeReply, Status> {
    let serving = node.admission.current().ok_or(Rejected::Closed)?;
    serving.admission.admit(Caller::Prober, request.fence.as_ref().into())?;
    let sequence = request.fence.as_ref().map_or(0, |fence| fence.sequence);
    let (replication, peer) = (&node.replication, &request.node);
    replication.detector.lock().handle_probe(peer);
    if let Some(news) = request.catch_up.take() {
        node.hearsay.offer(news);
    }
    if request.ask() != proto::Ask::Nothing {
        node.admission.reach(sequence).await;
    }
    let ask = request.ask().into();
    let granted = replication.change_leases(|it, now| it.handle_probe(peer, sequence, ask, now));
    let sequence = node.admission.current().ok_or(Rejected::Closed)?.view().sequence();
    Ok(ProbeReply { sequence, granted, failure: failure(node) })
}

/// Returns whether the peer is at an earlier sequence.
async fn probe(node: &Node, serving: &Serving, peer: &str, with_status: bool) -> bool {
    let (replication, view) = (&node.replication, serving.view());
    let (sequence, asked) = (view.sequence(), Instant::now());
    let ask = if replication.handing_back.load(Relaxed) == sequence {
        Ask::HandBack
    } else if view.is_replicated() && !node.health.is_stuck(STORE_PATIENCE_FOR_LEASES) {
        Ask::Lease
    } else {
        Ask::Nothing
    };
    let request = ProbeRequest {
        fence: view.fence(peer).map(Into::into),
        node: node.config.name.clone(),
        ask: proto::Ask::from(ask).into(),
        catch_up: with_status.then(|| serving.catch_up(HashMap::new())),
    };
    let call = |channel| {
        wire::within(PEER_LEASE, async {
            match wire::replica_client(channel).probe(request).await {
                // An earlier release takes no probes, but it is there.
                Err(status) if status.code() == Code::Unimplemented => {
                    Ok(Response::new(ProbeReply::default()))
                }
                answer => answer,
            }
        })
    };
    let answer = match has_no_port(node, peer) {
        true => Ok(ProbeReply::default()),
        false => replication.probed.call(node, peer, call).await,
    };
    if answer.as_ref().is_ok_and(|reply| reply.granted) {
        replication.change_leases(|leases, _| leases.handle_grant(peer, sequence, asked));
    }
    let is_behind = view.is_replicated() && answer.as_ref().is_ok_and(|it| it.sequence < sequence);
    let trouble = match answer {
        Ok(ProbeReply { failure: Some(cause), .. }) => Some(Trouble::Failing(cause)),
        Ok(_) => is_behind.then(|| Trouble::Silent("it stays at an earlier sequence".to_owned())),
        Err(cause) => Some(Trouble::Silent(cause)),
    };
    replication.detector.lock().handle_answer(peer, trouble);
    is_behind
}

fn watched(node: &Node) -> Vec<Name> {
    node.replication.detector.lock().watched().cloned().collect()
}

fn failure(node: &Node) -> Option<String> {
    let is_replicated = node.admission.current().is_some_and(|it| it.view().is_replicated());
    node.health.failure(if is_replicated { STORE_PATIENCE } else { STORE_PATIENCE_UNREPLICATED })
}

fn report(node: &Node) {
    let suspects = node.replication.detector.lock().suspects();
    let failure = failure(node);
    node.metrics.suspects.set(suspects.as_ref().map_or(0, |it| it.nodes.len() as i64));
    node.report.send_if_modified(|report| {
        let is_news = (&report.suspects, &report.failure) != (&suspects, &failure);
        if let Some(cause) = failure.as_ref().filter(|_| report.failure != failure) {
            tracing::warn!(?cause, "telling the controller not to rely on this node");
        }
        (report.suspects, report.failure) = (suspects, failure);
        is_news
    });
}
