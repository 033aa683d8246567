//! Replies, in either version of the protocol.

use std::fmt::{self, Write};

use bytes::{BufMut, Bytes, BytesMut};
use redis_protocol::resp2::{encode::extend_encode_borrowed, types::BorrowedFrame};

/// The version that a client chose with `HELLO`. For our replies, only null and maps differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Status(&'static str),
    /// A code such as `ERR`, then a sentence.
    Error(String),
    Integer(i64),
    Bulk(Bytes),
    Null,
    Array(Vec<Reply>),
    /// The start of an array, whose items follow as replies of their own.
    ArrayOf(usize),
    Map(Vec<(&'static str, Reply)>),
}

impl Reply {
    pub const OK: Self = Self::Status("OK");

    pub fn error(message: impl fmt::Display) -> Self {
        Self::Error(format!("ERR {message}"))
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::Bulk(text.into().into())
    }

    /// At least as many bytes as it takes when encoded.
    pub fn size(&self) -> usize {
        const FRAMING_BYTES: usize = 24;
        FRAMING_BYTES
            + match self {
                Self::Status(text) => text.len(),
                Self::Error(text) => text.len(),
                Self::Bulk(bytes) => bytes.len(),
                Self::Integer(_) | Self::Null | Self::ArrayOf(_) => 0,
                Self::Array(items) => items.iter().map(Self::size).sum(),
                Self::Map(fields) => {
                    fields.iter().map(|(name, it)| FRAMING_BYTES + name.len() + it.size()).sum()
                }
            }
    }

    pub fn encode(&self, protocol: Protocol, output: &mut BytesMut) {
        match self {
            Self::Status(text) => put(BorrowedFrame::SimpleString(text.as_bytes()), output),
            // A line break in a message would start a reply of its own.
            Self::Error(text) => {
                put(BorrowedFrame::Error(&text.replace(char::is_control, " ")), output);
            }
            Self::Integer(number) => put(BorrowedFrame::Integer(*number), output),
            Self::Bulk(bytes) => put(BorrowedFrame::BulkString(bytes), output),
            Self::Null if protocol == Protocol::Resp3 => output.put_slice(b"_\r\n"),
            Self::Null => put(BorrowedFrame::Null, output),
            Self::Array(items) => {
                Self::ArrayOf(items.len()).encode(protocol, output);
                items.iter().for_each(|item| item.encode(protocol, output));
            }
            Self::ArrayOf(items) => _ = write!(output, "*{items}\r\n"),
            Self::Map(fields) => {
                _ = match protocol {
                    Protocol::Resp2 => write!(output, "*{}\r\n", 2 * fields.len()),
                    Protocol::Resp3 => write!(output, "%{}\r\n", fields.len()),
                };
                for (name, value) in fields {
                    put(BorrowedFrame::BulkString(name.as_bytes()), output);
                    value.encode(protocol, output);
                }
            }
        }
    }
}

fn put(frame: BorrowedFrame<'_>, output: &mut BytesMut) {
    extend_encode_borrowed(output, &frame, false).expect("the encoder makes room for the frame");
}
