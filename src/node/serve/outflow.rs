//! Keeps the memory of a reply reserved until its bytes have gone to the socket.
//!
//! A reply is encoded at once, and may then wait for long in the connection to a slow peer.

use std::{mem, sync::Arc};

use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tonic::body::Body;

use crate::budget::Reservation;

/// What the messages of a response have reserved since its last frame.
#[derive(Clone, Default)]
pub(super) struct Outflow(Arc<Mutex<Vec<Reservation>>>);

impl Outflow {
    /// Ties `reservation` to the next message of the response.
    pub(super) fn carry(&self, reservation: Reservation) {
        self.0.lock().push(reservation);
    }

    pub(super) fn respond<T>(self, body: T) -> tonic::Response<T> {
        let mut response = tonic::Response::new(body);
        response.extensions_mut().insert(self);
        response
    }
}

struct Frame {
    data: Bytes,
    _reserved: Vec<Reservation>,
}

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// Every response of the service goes through this.
pub(in crate::node) fn tie_to_frames(mut response: http::Response<Body>) -> http::Response<Body> {
    let Some(outflow) = response.extensions_mut().remove::<Outflow>() else { return response };
    let tie =
        move |data| Bytes::from_owner(Frame { data, _reserved: mem::take(&mut outflow.0.lock()) });
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&tie))))
}
