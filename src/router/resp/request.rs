//! Splits a client's bytes into requests.
//!
//! A general RESP decoder recurses into nested arrays and waits for any length that it is promised.
//! A request is only ever a flat array or a line of words, so this reads just those, and refuses a
//! length as soon as it sees it.

use bytes::{Buf, Bytes, BytesMut};

use super::inline::split;
use crate::engine::command::{Words, table, words::keyword};

/// The longest inline request.
const MAX_LINE_BYTES: usize = 4 << 10;
/// Room for a marker, a 64-bit number and the end of the line.
const MAX_HEADER_BYTES: usize = 24;

/// About what a word takes beside its bytes, as part of its command.
const WORD_BYTES: usize = 256;

/// The most memory that one request takes.
pub const MAX_COST: usize = Limits::TRUSTED.bytes + Limits::TRUSTED.words * WORD_BYTES;

/// How large a request may be.
#[derive(Clone, Copy)]
pub struct Limits {
    pub words: usize,
    pub bytes: usize,
}

impl Limits {
    pub const TRUSTED: Self = Self { words: 1 + 32_768, bytes: 4 << 20 };
    /// Enough to present a token.
    pub const UNAUTHENTICATED: Self = Self { words: 16, bytes: 4 << 10 };
}

/// Why the rest of a connection cannot be understood.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("expected '{}', got '{}'", char::from(*.expected), .found.escape_ascii())]
    Marker { expected: u8, found: u8 },
    #[error("invalid multibulk length")]
    Count,
    #[error("invalid bulk length")]
    Length,
    #[error("a string does not end where its length says")]
    Unterminated,
    #[error("invalid multibulk length: a request may have at most {0} words")]
    TooManyWords(usize),
    #[error("invalid bulk length: a request may have at most {0} bytes")]
    TooLarge(usize),
    #[error("too big inline request: it may have at most {MAX_LINE_BYTES} bytes")]
    LongLine,
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("this port speaks the Redis protocol, not HTTP")]
    Http,
}

/// What has come of the input so far.
pub enum Next {
    Request(Words),
    /// It needs more input.
    Input,
    /// It needs more memory.
    Room(Need),
}

/// The memory that a request needs.
#[derive(Clone, Copy)]
pub struct Need {
    /// To go on.
    pub bytes: usize,
    /// In the end.
    pub at_most: usize,
    pub is_read: bool,
}

/// The memory that a request takes until it has been carried out.
pub fn cost(words: &[Bytes]) -> usize {
    words.iter().map(|word| word.len() + WORD_BYTES).sum()
}

/// Keeps its place in an unfinished request, so that a trickle of bytes is read only once.
#[derive(Default)]
pub struct Reader {
    words: Words,
    missing_words: usize,
    /// The word that is arriving, with its line end, and how much of that is missing.
    partial: Vec<u8>,
    missing_bytes: usize,
    /// The lengths of all its words so far.
    bytes: usize,
}

impl Reader {
    /// Whether it has taken part of a request.
    pub fn is_midway(&self) -> bool {
        self.missing_words > 0
    }

    /// The memory of that part.
    pub fn cost(&self) -> usize {
        self.bytes + (self.words.len() + usize::from(self.missing_bytes > 0)) * WORD_BYTES
    }

    /// Takes the next request from `input`, or as much of it as has arrived and fits in `room`.
    pub fn next(
        &mut self,
        input: &mut BytesMut,
        limits: Limits,
        room: usize,
    ) -> Result<Next, Malformed> {
        while !self.is_midway() {
            if input.first() != Some(&b'*') {
                match inline(input, room)? {
                    Next::Request(words) if words.is_empty() => continue,
                    next => return Ok(next),
                }
            }
            let Some((words, header)) = length(input, b'*')? else { return Ok(Next::Input) };
            // A count below 1 is an empty request, which gets no reply.
            let words = usize::try_from(words).unwrap_or(0);
            if words > limits.words {
                return Err(Malformed::TooManyWords(limits.words));
            }
            input.advance(header);
            self.missing_words = words;
        }
        while self.is_midway() {
            if self.missing_bytes == 0 {
                let Some((bytes, header)) = length(input, b'$')? else { return Ok(Next::Input) };
                let bytes = usize::try_from(bytes).map_err(|_| Malformed::Length)?;
                if self.bytes.saturating_add(bytes) > limits.bytes {
                    return Err(Malformed::TooLarge(limits.bytes));
                }
                if self.cost() + bytes + WORD_BYTES > room {
                    return Ok(Next::Room(self.need(bytes, limits)));
                }
                input.advance(header);
                (self.partial, self.missing_bytes) = (Vec::with_capacity(bytes + 2), bytes + 2);
                self.bytes += bytes;
            }
            if !self.fill_word(input)? {
                return Ok(Next::Input);
            }
        }
        self.bytes = 0;
        Ok(Next::Request(std::mem::take(&mut self.words)))
    }

    /// Returns whether the word is whole. It is a copy, so that the input buffer stays small.
    fn fill_word(&mut self, input: &mut BytesMut) -> Result<bool, Malformed> {
        let arrived = self.missing_bytes.min(input.len());
        self.partial.extend_from_slice(&input[..arrived]);
        input.advance(arrived);
        self.missing_bytes -= arrived;
        if self.missing_bytes > 0 {
            return Ok(false);
        }
        let length = self.partial.strip_suffix(b"\r\n").ok_or(Malformed::Unterminated)?.len();
        let mut word = Bytes::from(std::mem::take(&mut self.partial));
        word.truncate(length);
        self.words.push(word);
        self.missing_words -= 1;
        Ok(true)
    }

    /// For a word of `bytes` that is about to begin.
    fn need(&self, bytes: usize, limits: Limits) -> Need {
        let needed = self.cost() + bytes + WORD_BYTES;
        let in_all = limits.bytes + (self.words.len() + self.missing_words) * WORD_BYTES;
        Need {
            bytes: needed,
            at_most: if self.missing_words == 1 { needed } else { in_all },
            is_read: self.words.first().is_some_and(|name| is_read(name)),
        }
    }
}

/// Whether the command of this name only reads. That is known before its arguments have come.
pub fn is_read(name: &[u8]) -> bool {
    table::find(&keyword(name)).is_some_and(|command| command.only_reads())
}

/// The number after `marker`, and the size of its line.
fn length(input: &[u8], marker: u8) -> Result<Option<(i64, usize)>, Malformed> {
    if let Some(&found) = input.first().filter(|&&found| found != marker) {
        return Err(Malformed::Marker { expected: marker, found });
    }
    let invalid = || if marker == b'*' { Malformed::Count } else { Malformed::Length };
    let Some(line) = line(input, MAX_HEADER_BYTES, invalid())? else { return Ok(None) };
    let digits = line[1..].strip_suffix(b"\r\n").and_then(|digits| str::from_utf8(digits).ok());
    let number = digits.and_then(|digits| digits.parse().ok()).ok_or_else(invalid)?;
    Ok(Some((number, line.len())))
}

fn inline(input: &mut BytesMut, room: usize) -> Result<Next, Malformed> {
    let Some(line) = line(input, MAX_LINE_BYTES, Malformed::LongLine)? else {
        return Ok(Next::Input);
    };
    let words = split(line).ok_or(Malformed::Quotes)?;
    // A web page can make a browser post to loopback, and the body's lines would be commands.
    if words.first().is_some_and(|name| name == "POST" || name.eq_ignore_ascii_case(b"host:")) {
        return Err(Malformed::Http);
    }
    let bytes = cost(&words);
    if bytes > room {
        return Ok(Next::Room(Need { bytes, at_most: bytes, is_read: is_read(&words[0]) }));
    }
    input.advance(line.len());
    Ok(Next::Request(words))
}

fn line(input: &[u8], max_bytes: usize, too_long: Malformed) -> Result<Option<&[u8]>, Malformed> {
    match input.iter().take(max_bytes).position(|&byte| byte == b'\n') {
        Some(end) => Ok(Some(&input[..=end])),
        None if input.len() >= max_bytes => Err(too_long),
        None => Ok(None),
    }
}
