//! Between the engine's lease messages and the wire's.

use std::time::Duration;

use super::proto::{Chunk, Follow, Inserts, RenewedFor, filter_event, subscriber_message};
use crate::engine::{
    filter::KeyHash,
    protocol::lease::{Event, Message},
};

impl From<Event> for filter_event::Event {
    fn from(event: Event) -> Self {
        match event {
            Event::Sequence(sequence) => Self::Sequence(sequence),
            Event::Renewed(number) => Self::Renewed(number),
            Event::RenewedFor(number, length) => {
                Self::RenewedFor(RenewedFor { number, milliseconds: length.as_millis() as u64 })
            }
            Event::Inserts(inserts) => {
                let (ids, hashes) = inserts.into_iter().map(|(id, key)| (id, key.0)).unzip();
                Self::Inserts(Inserts { ids, hashes })
            }
            Event::Snapshot(id) => Self::Snapshot(id),
            Event::Chunk { data, last } => Self::Chunk(Chunk { data, last }),
        }
    }
}

impl From<filter_event::Event> for Event {
    fn from(event: filter_event::Event) -> Self {
        use filter_event::Event as Wire;
        match event {
            Wire::Sequence(sequence) => Self::Sequence(sequence),
            Wire::Renewed(number) => Self::Renewed(number),
            Wire::RenewedFor(it) => {
                Self::RenewedFor(it.number, Duration::from_millis(it.milliseconds))
            }
            Wire::Inserts(Inserts { ids, hashes }) => {
                Self::Inserts(ids.into_iter().zip(hashes.into_iter().map(KeyHash)).collect())
            }
            Wire::Snapshot(id) => Self::Snapshot(id),
            Wire::Chunk(Chunk { data, last }) => Self::Chunk { data, last },
        }
    }
}

impl From<Message> for subscriber_message::Message {
    fn from(message: Message) -> Self {
        match message {
            Message::Follow(id, span) => Self::Follow(Follow { id, span: Some(span.into()) }),
            Message::Unfollow(id) => Self::Unfollow(id),
            Message::Renew(number) => Self::Renew(number),
            Message::Release => Self::Release(true),
        }
    }
}
