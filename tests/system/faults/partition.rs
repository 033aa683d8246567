//! Partitions in which some processes still reach a node that others cannot.

use super::fault::cut;
use super::link::Flow::Silent;
use super::rig::Rig;
use super::shape::{NODES, node_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Partition {
    /// The node reaches no other, but they all reach it.
    OneWay,
    /// It and one other node do not reach each other.
    OnePair,
    /// It and all the others do not, while routers and the API server reach them all.
    FromPeers,
    /// It and one router reach only each other, so both stay at a sequence that has it in sync.
    WithRouter,
}

impl Partition {
    /// Returns once the map has noticed.
    pub async fn cause(self, rig: &Rig, victim: usize) {
        let (id, own) = (|node: usize| rig.nodes[node].daemon.process().id(), &rig.nodes[victim]);
        let status = rig.status().await;
        let mut others = Vec::from_iter((0..NODES).filter(|&node| node != victim));
        if self == Self::OnePair {
            // The next by name that stays, which the victim watches whatever they share.
            let stays = |node: &usize| status.arrangements().1.nodes().contains(&*node_name(*node));
            others = (1..NODES).map(|step| (victim + step) % NODES).filter(stays).take(1).collect();
        }
        for &other in &others {
            rig.nodes[other].link.set_from(id(victim), Silent);
            if self != Self::OneWay {
                own.link.set_from(id(other), Silent);
            }
        }
        if self == Self::WithRouter {
            let [stale, fresh] = [0, 1].map(|router| &rig.routers[router]);
            others
                .iter()
                .for_each(|&other| rig.nodes[other].link.set_from(stale.process().id(), Silent));
            own.link.set_from(fresh.process().id(), Silent);
            cut(&own.daemon.api).await;
            cut(&stale.api).await;
        }
        rig.until_blamed(true).await;
    }
}
