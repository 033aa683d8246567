//! Seeded fuzzing of everything between a client's bytes and the router library.

use bytes::{Bytes, BytesMut};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use redis_protocol::{
    resp2::{self, types::BytesFrame},
    resp3,
};

use super::{
    command::Data,
    reply::{Protocol, Reply},
    request::{Limits, Malformed, Next, Reader, cost},
    session::{Action, Session},
};
use crate::wire::security::Security;

const NAMES: &str = "GET set DEL exists TTL MGET MSET SHARDMAP.SETAT shardmap.explain PING ECHO \
    AUTH HELLO SELECT CLIENT CONFIG COMMAND INFO MULTI EXEC QUIT EX px SETINFO default save \
    0 1 2 3 -1 9223372036854775807 -9223372036854775808 18446744073709551616 a\r\n+OK";

fn request() -> impl Strategy<Value = Vec<Bytes>> {
    let known = select(NAMES.split(' ').collect::<Vec<_>>()).prop_map(Bytes::from);
    vec(prop_oneof![5 => known, 1 => vec(any::<u8>(), 0..12).prop_map(Bytes::from)], 1..7)
}

fn encoded(requests: &[Vec<Bytes>]) -> BytesMut {
    let mut bytes = BytesMut::new();
    for words in requests {
        let frame = BytesFrame::Array(words.iter().cloned().map(BytesFrame::BulkString).collect());
        resp2::encode::extend_encode(&mut bytes, &frame, false).unwrap();
    }
    bytes
}

/// The requests in `bytes` when they arrive `piece` at a time, and what stopped the reading.
fn read(bytes: &[u8], piece: usize) -> (Vec<Vec<Bytes>>, Option<Malformed>) {
    let (mut reader, mut input, mut requests) = (Reader::default(), BytesMut::new(), Vec::new());
    let mut room = 0;
    for piece in bytes.chunks(piece) {
        input.extend_from_slice(piece);
        loop {
            match reader.next(&mut input, Limits::TRUSTED, room) {
                Ok(Next::Request(request)) => {
                    assert!(cost(&request) <= room);
                    requests.push(request.into_vec());
                }
                Ok(Next::Room(need)) => {
                    assert!(room < need.bytes && need.bytes <= need.at_most);
                    room = need.bytes;
                }
                Ok(Next::Input) => break,
                Err(malformed) => return (requests, Some(malformed)),
            }
        }
    }
    (requests, None)
}

fn words(line: &'static str) -> Vec<Bytes> {
    line.split(' ').map(Bytes::from).collect()
}

fn with_token() -> Security {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a-token-that-no-test-guesses").unwrap();
    Security::default().with_token_file(file.path()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn requests_are_read_whole_however_they_arrive(sent in vec(request(), 0..5), piece in 1..40_usize) {
        prop_assert_eq!(read(&encoded(&sent), piece), (sent, None));
    }

    #[test]
    fn damaged_input_means_the_same_however_it_arrives(
        sent in vec(request(), 1..5),
        damage in vec((any::<prop::sample::Index>(), select(&b"*$-+:\r\n 019\"\xff"[..])), 1..5),
        piece in 1..40_usize,
    ) {
        let mut bytes = encoded(&sent);
        for (index, byte) in damage {
            *index.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(read(&bytes, piece), read(&bytes, bytes.len()));
    }

    #[test]
    fn every_reply_is_exactly_one_frame(sent in vec(request(), 1..5)) {
        let security = Security::default();
        let mut session = Session::new(&security);
        for request in sent {
            let (Action::Reply(reply) | Action::Close(reply)) = session.admit(&request) else {
                continue;
            };
            let mut bytes = BytesMut::new();
            reply.encode(session.protocol, &mut bytes);
            let size = match session.protocol {
                Protocol::Resp2 => resp2::decode::decode(&bytes)?.map(|(_, size)| size),
                Protocol::Resp3 => resp3::decode::complete::decode(&bytes)?.map(|(_, size)| size),
            };
            prop_assert_eq!(size, Some(bytes.len()));
            prop_assert!(bytes.len() <= reply.size());
        }
    }

    #[test]
    fn nothing_runs_without_the_token(sent in vec(request(), 1..8)) {
        let security = with_token();
        let mut session = Session::new(&security);
        for request in sent {
            let action = session.admit(&request);
            prop_assert!(matches!(action, Action::Reply(Reply::Error(_)) | Action::Close(_)));
        }
    }
}

#[test]
fn a_bad_header_is_refused_before_its_body_arrives() {
    for (bytes, expected) in [
        ("*999999999\r\n", Malformed::TooManyWords(Limits::TRUSTED.words)),
        ("*1\r\n$18446744073709551615\r\n", Malformed::TooLarge(Limits::TRUSTED.bytes)),
        ("*1\r\n$99999999999999999999999999", Malformed::Length),
        ("*-5\r\n", Malformed::Length),
        ("*1\r\n*", Malformed::Marker { expected: b'$', found: b'*' }),
        ("*1\r\n$1\r\nabc", Malformed::Unterminated),
        ("SET a \"b c\"\r\n", Malformed::Quoted),
        ("POST / HTTP/1.1\r\n", Malformed::Http),
    ] {
        assert_eq!(read(bytes.as_bytes(), 1), (vec![], Some(expected)), "{bytes:?}");
    }
}

#[test]
fn inline_requests_are_words_on_a_line() {
    let expected = vec![words("PING"), words("SET a b")];
    assert_eq!(read(b"PING\r\n\r\n*0\r\n  SET  a b\n", 3), (expected, None));
}

#[test]
fn no_part_of_a_refused_transaction_runs() {
    let security = Security::default();
    let mut session = Session::new(&security);
    for line in ["MULTI", "SET a b", "EXEC"] {
        assert!(matches!(session.admit(&words(line)), Action::Reply(Reply::Error(_))), "{line}");
    }
    assert_eq!(session.admit(&words("GET a")), Action::Run(Data::Get("a".into())));
}
