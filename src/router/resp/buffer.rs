//! Encoded replies, in chunks, so that memory grows without a copy and is freed as they leave.

use std::{collections::VecDeque, io::IoSlice};

use bytes::{Buf, BytesMut};

use super::reply::{Protocol, begin_array};
use crate::engine::command::Reply;

/// Small replies share a chunk of this size. A large one gets its own.
const CHUNK_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Buffer {
    chunks: VecDeque<BytesMut>,
    /// How much of the first chunk has left.
    sent: usize,
    unsent: usize,
    memory: usize,
}

impl Buffer {
    /// The bytes that it has allocated.
    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn push(&mut self, reply: &Reply, protocol: Protocol) {
        self.write(reply.size(), |chunk| protocol.encode(reply, chunk));
    }

    /// The next so many replies are the items of one.
    pub fn begin_array(&mut self, items: usize) {
        self.write(Reply::Null.size(), |chunk| begin_array(items, chunk));
    }

    fn write(&mut self, size: usize, encode: impl FnOnce(&mut BytesMut)) {
        let last = self.chunks.pop_back_if(|last| last.capacity() - last.len() >= size);
        let before = last.as_ref().map_or((0, 0), |last| (last.len(), last.capacity()));
        let capacity = if size < CHUNK_BYTES / 4 { CHUNK_BYTES } else { size };
        let mut chunk = last.unwrap_or_else(|| BytesMut::with_capacity(capacity));
        encode(&mut chunk);
        self.unsent += chunk.len() - before.0;
        self.memory += chunk.capacity() - before.1;
        self.chunks.push_back(chunk);
    }

    /// Adds a buffer of which nothing has left.
    pub fn append(&mut self, other: Self) {
        self.chunks.extend(other.chunks);
        self.unsent += other.unsent;
        self.memory += other.memory;
    }
}

impl Buf for Buffer {
    fn remaining(&self) -> usize {
        self.unsent
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&[], |first| &first[self.sent..])
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let later = self.chunks.iter().skip(1).map(|chunk| &chunk[..]);
        let chunks = std::iter::once(self.chunk()).chain(later).filter(|chunk| !chunk.is_empty());
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, bytes: usize) {
        self.unsent -= bytes;
        self.sent += bytes;
        while let Some(first) = self.chunks.pop_front_if(|first| first.len() <= self.sent) {
            self.sent -= first.len();
            self.memory -= first.capacity();
        }
    }
}
