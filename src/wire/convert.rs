//! Between the engine's types and the wire's.

use bytes::Bytes;

use super::proto;
use crate::engine::{
    Span,
    protocol::{
        Fence,
        replication::{Ask, Link, Route},
    },
    record::{Record, Version},
};

impl From<Span> for proto::Span {
    fn from(Span { start, end }: Span) -> Self {
        Self { start, end }
    }
}

impl From<proto::Span> for Span {
    fn from(proto::Span { start, end }: proto::Span) -> Self {
        Self { start, end }
    }
}

impl From<Version> for proto::Version {
    fn from(Version { time, writer }: Version) -> Self {
        Self { time, writer }
    }
}

impl From<proto::Version> for Version {
    fn from(proto::Version { time, writer }: proto::Version) -> Self {
        Self { time, writer }
    }
}

impl From<Record> for proto::Record {
    fn from(Record { position, key, version, value, expires_at }: Record) -> Self {
        Self { position, key, version: Some(version.into()), value, expires_at }
    }
}

impl From<proto::Record> for Record {
    fn from(proto::Record { position, key, version, value, expires_at }: proto::Record) -> Self {
        Self { position, key, version: version.unwrap_or_default().into(), value, expires_at }
    }
}

impl From<Fence<'_>> for proto::Fence {
    fn from(fence: Fence) -> Self {
        Self {
            shard_map_uid: Bytes::copy_from_slice(fence.uid.as_bytes()),
            sequence: fence.sequence,
            store_id: Bytes::copy_from_slice(fence.store_id.as_bytes()),
        }
    }
}

/// A field that is missing or not text becomes empty, so every node rejects the request.
impl<'a> From<Option<&'a proto::Fence>> for Fence<'a> {
    fn from(fence: Option<&'a proto::Fence>) -> Self {
        let text = |bytes: &'a Bytes| str::from_utf8(bytes).unwrap_or_default();
        fence.map_or(Self { uid: "", sequence: 0, store_id: "" }, |fence| Self {
            uid: text(&fence.shard_map_uid),
            sequence: fence.sequence,
            store_id: text(&fence.store_id),
        })
    }
}

impl From<Link> for proto::Link {
    fn from(Link { version, replaced }: Link) -> Self {
        Self { version: Some(version.into()), replaced: Some(replaced.into()) }
    }
}

impl From<proto::Link> for Link {
    fn from(proto::Link { version, replaced }: proto::Link) -> Self {
        let [version, replaced] = [version, replaced].map(|it| it.unwrap_or_default().into());
        Self { version, replaced }
    }
}

impl From<Route> for proto::Route {
    fn from(route: Route) -> Self {
        match route {
            Route::Direct => Self::Direct,
            Route::Relay => Self::Relay,
            Route::Order => Self::Order,
            Route::Retry => Self::Retry,
        }
    }
}

impl From<proto::Route> for Route {
    fn from(route: proto::Route) -> Self {
        match route {
            proto::Route::Direct => Self::Direct,
            proto::Route::Relay => Self::Relay,
            proto::Route::Order => Self::Order,
            proto::Route::Retry => Self::Retry,
        }
    }
}

impl From<Ask> for proto::Ask {
    fn from(ask: Ask) -> Self {
        match ask {
            Ask::Nothing => Self::Nothing,
            Ask::Lease => Self::Lease,
            Ask::HandBack => Self::HandBack,
        }
    }
}

impl From<proto::Ask> for Ask {
    fn from(ask: proto::Ask) -> Self {
        match ask {
            proto::Ask::Nothing => Self::Nothing,
            proto::Ask::Lease => Self::Lease,
            proto::Ask::HandBack => Self::HandBack,
        }
    }
}

/// A failure of which nothing more is known than its message.
impl From<String> for proto::Failure {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}
