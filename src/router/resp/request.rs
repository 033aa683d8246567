//! Splits a client's bytes into requests.
//!
//! A general RESP decoder recurses into nested arrays and waits for any length that it is promised.
//! A request is only ever a flat array or a line of words, so this reads just those, and refuses a
//! length as soon as it sees it.

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;

/// The longest inline request.
const MAX_LINE_BYTES: usize = 4 << 10;
/// Room for a marker, a 64-bit number and the end of the line.
const MAX_HEADER_BYTES: usize = 24;

/// A command's name and its arguments.
pub type Request = SmallVec<[Bytes; 3]>;

/// How large a request may be.
#[derive(Clone, Copy)]
pub struct Limits {
    pub words: usize,
    pub bytes: usize,
}

impl Limits {
    pub const TRUSTED: Self = Self { words: 1 + 2 * 4096, bytes: 4 << 20 };
    /// Enough to present a token.
    pub const UNAUTHENTICATED: Self = Self { words: 16, bytes: 4 << 10 };
}

/// Why the rest of a connection cannot be understood.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("expected '{}', got '{}'", char::from(*.expected), .found.escape_ascii())]
    Marker { expected: u8, found: u8 },
    #[error("invalid length")]
    Length,
    #[error("a string does not end where its length says")]
    Unterminated,
    #[error("a request may have at most {0} words")]
    TooManyWords(usize),
    #[error("a request may have at most {0} bytes")]
    TooLarge(usize),
    #[error("an inline request may not have quotes; send an array")]
    Quoted,
    #[error("this port speaks the Redis protocol, not HTTP")]
    Http,
}

/// Keeps its place in an unfinished request, so that a trickle of bytes is read only once.
#[derive(Default)]
pub struct Reader {
    words: Request,
    missing_words: usize,
    bytes: usize,
}

impl Reader {
    /// Whether it has taken part of a request.
    pub fn is_midway(&self) -> bool {
        self.missing_words > 0
    }

    /// Takes the next request from `input`, or as much of it as has arrived.
    pub fn next(
        &mut self,
        input: &mut BytesMut,
        limits: Limits,
    ) -> Result<Option<Request>, Malformed> {
        while !self.is_midway() {
            if input.first() != Some(&b'*') {
                match inline(input)? {
                    Some(words) if words.is_empty() => continue,
                    request => return Ok(request),
                }
            }
            let Some((words, header)) = length(input, b'*')? else { return Ok(None) };
            if words > limits.words {
                return Err(Malformed::TooManyWords(limits.words));
            }
            input.advance(header);
            (self.missing_words, self.bytes) = (words, 0);
        }
        while self.is_midway() {
            let Some((bytes, header)) = length(input, b'$')? else { return Ok(None) };
            if self.bytes.saturating_add(bytes) > limits.bytes {
                return Err(Malformed::TooLarge(limits.bytes));
            }
            let Some(rest) = input.get(header..header + bytes + 2) else { return Ok(None) };
            let word = rest.strip_suffix(b"\r\n").ok_or(Malformed::Unterminated)?;
            // A copy, so that a key that waits somewhere does not pin the whole input buffer.
            self.words.push(Bytes::copy_from_slice(word));
            input.advance(header + bytes + 2);
            self.bytes += bytes;
            self.missing_words -= 1;
        }
        Ok(Some(std::mem::take(&mut self.words)))
    }
}

/// The number after `marker`, and the size of its line.
fn length(input: &[u8], marker: u8) -> Result<Option<(usize, usize)>, Malformed> {
    if let Some(&found) = input.first().filter(|&&found| found != marker) {
        return Err(Malformed::Marker { expected: marker, found });
    }
    let Some(line) = line(input, MAX_HEADER_BYTES, Malformed::Length)? else { return Ok(None) };
    let digits = line[1..].strip_suffix(b"\r\n").and_then(|digits| str::from_utf8(digits).ok());
    let number = digits.and_then(|digits| digits.parse().ok()).ok_or(Malformed::Length)?;
    Ok(Some((number, line.len())))
}

fn inline(input: &mut BytesMut) -> Result<Option<Request>, Malformed> {
    let too_long = Malformed::TooLarge(MAX_LINE_BYTES);
    let Some(line) = line(input, MAX_LINE_BYTES, too_long)? else { return Ok(None) };
    if line.iter().any(|byte| b"\"'".contains(byte)) {
        return Err(Malformed::Quoted);
    }
    let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let words: Request = words.map(Bytes::copy_from_slice).collect();
    // A web page can make a browser post to loopback, and the body's lines would be commands.
    if words.first().is_some_and(|name| name == "POST" || name.eq_ignore_ascii_case(b"host:")) {
        return Err(Malformed::Http);
    }
    input.advance(line.len());
    Ok(Some(words))
}

fn line(input: &[u8], max_bytes: usize, too_long: Malformed) -> Result<Option<&[u8]>, Malformed> {
    match input.iter().take(max_bytes).position(|&byte| byte == b'\n') {
        Some(end) => Ok(Some(&input[..=end])),
        None if input.len() >= max_bytes => Err(too_long),
        None => Ok(None),
    }
}
