//! Replies, in either version of the protocol.

use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use redis_protocol::resp2::{encode::extend_encode_borrowed, types::BorrowedFrame};

use crate::engine::command::Reply;

/// The version that a client chose with `HELLO`. For our replies, only nulls and maps differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Resp2 = 2,
    Resp3 = 3,
}

impl Protocol {
    pub fn encode(self, reply: &Reply, output: &mut BytesMut) {
        // A line break in a status or an error would start a reply of its own.
        let one_line = |text: &str| text.replace(char::is_control, " ");
        match reply {
            Reply::Status(text) if text.contains(char::is_control) => {
                put(BorrowedFrame::SimpleString(one_line(text).as_bytes()), output);
            }
            Reply::Status(text) => put(BorrowedFrame::SimpleString(text.as_bytes()), output),
            Reply::Error(text) => put(BorrowedFrame::Error(&one_line(text)), output),
            Reply::Integer(number) => put(BorrowedFrame::Integer(*number), output),
            Reply::Bulk(bytes) => put(BorrowedFrame::BulkString(bytes), output),
            Reply::Null | Reply::NullArray if self == Self::Resp3 => output.put_slice(b"_\r\n"),
            Reply::Null => put(BorrowedFrame::Null, output),
            Reply::NullArray => output.put_slice(b"*-1\r\n"),
            Reply::Array(items) | Reply::Map(items) => {
                match reply {
                    Reply::Map(_) if self == Self::Resp3 => {
                        _ = write!(output, "%{}\r\n", items.len() / 2);
                    }
                    _ => begin_array(items.len(), output),
                }
                items.iter().for_each(|item| self.encode(item, output));
            }
        }
    }
}

/// The start of an array, whose items follow as replies of their own.
pub fn begin_array(items: usize, output: &mut BytesMut) {
    _ = write!(output, "*{items}\r\n");
}

fn put(frame: BorrowedFrame<'_>, output: &mut BytesMut) {
    extend_encode_borrowed(output, &frame, false).expect("the encoder makes room for the frame");
}
