//! Reads, whose replies may be large: each portion is fetched once there is room for it.
//!
//! Time spent waiting for room, or for the client, does not count towards a command's deadline.

use std::time::Duration;

use bytes::Bytes;
use tokio::{sync::Notify, time::Instant};

use super::{
    buffer::Buffer,
    hangup::Socket,
    outbox::{End, Outbox},
};
use crate::{
    engine::{
        command::{
            Call, Keyspace, Reply,
            table::{Effect, Spread},
        },
        record::{MAX_VALUE_BYTES, Record},
    },
    router::{Inner, read::Reading},
    wire::SMALL_BYTES,
};

/// One connection asks the nodes for no more at once.
const PORTION_BYTES: usize = 4 << 20;
const MAX_MGET_BYTES: usize = 16 << 20;
/// The most room that one key needs, unless it has large values at several positions.
const LARGEST_KEY_BYTES: usize = MAX_VALUE_BYTES + SMALL_BYTES;

/// A reply for each call. They are of one command, which reads one key.
pub async fn read_each(
    router: &Inner,
    calls: Vec<Call>,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let needs_values =
        !matches!(calls[0].command.effect, Effect::Inspect(_) | Effect::Spread(Spread::Exists, _));
    let mut reading = Reading::new(calls.iter().map(|call| call.words()[1].clone()), needs_values);
    let mut calls = calls.iter();
    while reading.len() > 0 {
        let began = Instant::now();
        let room = make_room(&reading, 0, 0, outbox).await?;
        outbox.await_nodes(&Notify::new(), reading.advance(router, room, router.deadline)).await?;
        let now = router.clock.now();
        for (read, call) in std::iter::from_fn(|| reading.pop()).zip(&mut calls) {
            outbox.push(&read.map_or_else(Reply::error, |found| {
                let mut keyspace = Keyspace::new(now, [(&call.words()[1], found.as_ref())]);
                call.run(&mut keyspace).unwrap_or_else(|| whole_record(router, found))
            }));
        }
        outbox.keep_room(reading.held_bytes());
        outbox.hurry(began)?;
    }
    Ok(())
}

/// One reply for all keys, which is an error if any of them fails.
pub async fn get_all(
    router: &Inner,
    keys: Vec<Bytes>,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<(), End> {
    let (mut array, mut bytes, mut spent) = (Buffer::default(), 0, Duration::ZERO);
    array.begin_array(keys.len());
    let mut reading = Reading::new(keys, true);
    while reading.len() > 0 {
        let to_come =
            (reading.len() * LARGEST_KEY_BYTES).min(MAX_MGET_BYTES - bytes + LARGEST_KEY_BYTES);
        let room = make_room(&reading, array.memory(), to_come, outbox).await?;
        let (began, time_left) = (Instant::now(), router.deadline.saturating_sub(spent));
        outbox.await_nodes(&Notify::new(), reading.advance(router, room, time_left)).await?;
        spent += began.elapsed();
        if let Some(error) = reading.failure() {
            return outbox.reply(&Reply::error(error)).await;
        }
        while let Some(Ok(found)) = reading.pop() {
            bytes += found.as_ref().map_or(0, Record::size);
            if bytes > MAX_MGET_BYTES {
                let limit = format!("the reply would have more than {MAX_MGET_BYTES} bytes");
                return outbox.reply(&Reply::error(limit)).await;
            }
            array.push(&found.and_then(|record| record.value).into(), outbox.protocol);
        }
    }
    outbox.append(array);
    outbox.keep_room(0);
    Ok(())
}

/// Returns how much the next portion may take, beside `staged` bytes of the reply: all that it could
/// use, or else what one key needs. If it must queue even for that, then for all that is `to_come`.
async fn make_room(
    reading: &Reading,
    staged: usize,
    to_come: usize,
    outbox: &mut Outbox<'_, impl Socket>,
) -> Result<usize, End> {
    let held = staged + reading.held_bytes();
    let least = reading.needs().next().unwrap_or(0);
    let mut room =
        reading.needs().take(PORTION_BYTES / SMALL_BYTES).sum::<usize>().min(PORTION_BYTES);
    while room > least {
        if outbox.try_make_room(held + room) {
            return Ok(room);
        }
        room /= 4;
    }
    outbox.make_room(held + least, (held + least).max(staged + to_come)).await?;
    Ok(least)
}

/// The reply of `SHARDMAP.RECORD`: a value, its expiry, and its position unless the key tells that.
fn whole_record(router: &Inner, found: Option<Record>) -> Reply {
    let Some(Record { value, expires_at, position, .. }) = found else { return Reply::Null };
    let expires_at = expires_at.map(|at| at.try_into().unwrap_or(i64::MAX));
    let position = router.table.view().placement().uses_filters().then_some(position);
    let numbers = [expires_at, position].map(|it| it.map_or(Reply::Null, Reply::Integer));
    [value.into()].into_iter().chain(numbers).collect()
}
