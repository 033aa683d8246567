//! Seeded fuzzing of everything between a client's bytes and the router library.

use bytes::{Bytes, BytesMut};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use redis_protocol::{
    resp2::{self, types::BytesFrame},
    resp3,
};

use super::{
    Config,
    client::Client,
    memory::Budget,
    reply::Protocol,
    request::{Limits, Malformed, Next, Reader, cost},
    server,
    session::{Action, Session},
};
use crate::{engine::command::Reply, wire::security::Security};

const NAMES: &str = "GET set DEL exists TTL MGET MSET SHARDMAP.SETAT shardmap.explain PING ECHO \
    AUTH HELLO SELECT CLIENT CONFIG COMMAND INFO MULTI EXEC QUIT RESET ID HELP GETKEYS EX px SETINFO default save \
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

/// What becomes of each request, without any that is for the nodes.
fn admit(config: &Config, requests: Vec<Vec<Bytes>>) -> Vec<(Option<Reply>, Protocol)> {
    let budget = Budget::new(config.memory_budget, &Default::default());
    let mut session =
        Session::new(config, Client::new(1, ([127, 0, 0, 1], 1).into()), &budget.writes);
    let admit = |request: Vec<Bytes>| {
        let reply = match session.admit(request.into()) {
            Action::Reply(reply) | Action::Close(reply) => Some(reply),
            Action::Run(call) if call.command.name == "command" => {
                server::command(call.words()).ok()
            }
            Action::Run(call) => session.answer(&call),
            Action::Exec(_) => None,
        };
        (reply, session.protocol)
    };
    requests.into_iter().map(admit).collect()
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
        for (reply, protocol) in admit(&Config::default(), sent) {
            let (Some(reply), mut bytes) = (reply, BytesMut::new()) else { continue };
            protocol.encode(&reply, &mut bytes);
            let size = match protocol {
                Protocol::Resp2 => resp2::decode::decode(&bytes)?.map(|(_, size)| size),
                Protocol::Resp3 => resp3::decode::complete::decode(&bytes)?.map(|(_, size)| size),
            };
            prop_assert_eq!(size, Some(bytes.len()));
            prop_assert!(bytes.len() <= reply.size());
        }
    }

    #[test]
    fn nothing_runs_without_the_token(sent in vec(request(), 1..8)) {
        for (reply, _) in admit(&Config { security: with_token(), ..Config::default() }, sent) {
            // QUIT and RESET need none.
            prop_assert!(matches!(reply, Some(Reply::Error(_) | Reply::Status(_))));
        }
    }
}

#[test]
fn a_bad_header_is_refused_before_its_body_arrives() {
    for (bytes, expected) in [
        ("*999999999\r\n", Malformed::TooManyWords(Limits::TRUSTED.words)),
        ("*1\r\n$9223372036854775807\r\n", Malformed::TooLarge(Limits::TRUSTED.bytes)),
        ("*1\r\n$99999999999999999999999999", Malformed::Length),
        ("*x\r\n", Malformed::Count),
        ("*1\r\n$-5\r\n", Malformed::Length),
        ("*1\r\n*", Malformed::Marker { expected: b'$', found: b'*' }),
        ("*1\r\n$1\r\nabc", Malformed::Unterminated),
        ("SET a \"b c\"d\r\n", Malformed::Quotes),
        ("POST / HTTP/1.1\r\n", Malformed::Http),
    ] {
        assert_eq!(read(bytes.as_bytes(), 1), (vec![], Some(expected)), "{bytes:?}");
    }
}

#[test]
fn inline_requests_are_words_on_a_line() {
    let expected = vec![words("PING"), words("SET a b")];
    assert_eq!(read(b"PING\r\n\r\n*0\r\n*-1\r\n  SET  a b\n", 3), (expected, None));
    let quoted = ["a b", "", "\n\0\"", "it's \\n", "xy z"].map(Bytes::from).to_vec();
    let line = [br#""a b" '' "\n\x00\"" 'it\'s \n' x"y z""#, &b"\n"[..]].concat();
    assert_eq!(read(&line, 3), (vec![quoted], None));
}

#[test]
fn no_part_of_a_transaction_runs_once_a_command_of_it_is_refused() {
    let lines = ["MULTI", "SET a b", "HSET a b c", "SET c d", "EXEC", "GET a"];
    let replies = admit(&Config::default(), lines.map(words).into());
    let code = |(reply, _)| match reply {
        Some(Reply::Status(word)) => word.into_owned(),
        Some(Reply::Error(text)) => text.split(' ').take(1).collect(),
        _ => "runs".to_owned(),
    };
    let codes: Vec<_> = replies.into_iter().map(code).collect();
    assert_eq!(codes, ["OK", "QUEUED", "ERR", "QUEUED", "EXECABORT", "runs"]);
}
