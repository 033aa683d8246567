//! Runs of numbered keys, for tests that count what is kept and what is collected.

use std::ops::Range;

use redis::RedisResult;
use redis::aio::MultiplexedConnection;

use crate::harness::deployment::Deployment;
use crate::harness::eventually;

#[derive(Clone)]
pub struct Keys {
    prefix: String,
    numbers: Range<usize>,
}

impl Keys {
    pub fn new(prefix: impl Into<String>, numbers: Range<usize>) -> Self {
        Self { prefix: prefix.into(), numbers }
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.numbers.clone().map(|n| format!("{}-{n}", self.prefix))
    }

    /// Gives each a value of `bytes`, which expires after `seconds` if there are any.
    pub async fn set(
        &self,
        client: &MultiplexedConnection,
        bytes: usize,
        seconds: Option<u64>,
    ) -> RedisResult<()> {
        let (mut pipeline, value) = (redis::pipe(), vec![b'v'; bytes]);
        for name in self.names() {
            pipeline.cmd("SET").arg(name).arg(&value[..]).arg(seconds.map(|ttl| ("EX", ttl)));
        }
        pipeline.query_async(&mut client.clone()).await
    }

    /// How many of them a command such as `EXISTS` or `DEL` counts.
    pub async fn count(&self, client: &MultiplexedConnection, command: &str) -> usize {
        let mut pipeline = redis::pipe();
        for names in Vec::from_iter(self.names()).chunks(100) {
            pipeline.cmd(command).arg(names);
        }
        pipeline.query_async::<Vec<usize>>(&mut client.clone()).await.unwrap().iter().sum()
    }

    pub async fn assert_live(&self, client: &MultiplexedConnection) {
        assert_eq!(self.count(client, "EXISTS").await, self.numbers.len(), "of {}", self.prefix);
    }
}

/// The sum of a counter over the nodes that are running.
pub async fn counted(deployment: &Deployment, counter: &str) -> usize {
    let mut sum = 0;
    for process in deployment.nodes.iter().filter_map(|node| node.daemon.process.as_ref()) {
        sum += process.metric(&format!("shardmap_node_{counter}_total")).await as usize;
    }
    sum
}

/// Waits until that sum is at least `wanted`, and returns it.
pub async fn reaches(deployment: &Deployment, counter: &str, wanted: usize) -> usize {
    let reached = async || Some(counted(deployment, counter).await).filter(|&sum| sum >= wanted);
    eventually(&format!("{counter} to reach {wanted}"), reached).await
}
