//! The words of an inline request, which are quoted as in `redis-cli`.

use crate::engine::command::Words;

/// None if a quote is not closed, or is closed in the middle of a word.
pub fn split(line: &[u8]) -> Option<Words> {
    let (mut words, mut rest) = (Words::new(), line.trim_ascii_start());
    while !rest.is_empty() {
        let end = rest.iter().position(|it| it.is_ascii_whitespace() || b"\"'".contains(it));
        let mut word = rest.split_off(..end.unwrap_or(rest.len()))?.to_vec();
        if let [quote @ (b'"' | b'\''), quoted @ ..] = rest {
            rest = unquote(*quote, quoted, &mut word)?;
        }
        words.push(word.into());
        rest = rest.first().is_none_or(u8::is_ascii_whitespace).then(|| rest.trim_ascii_start())?;
    }
    Some(words)
}

/// Adds the text before the closing `quote` to `word`, and returns what follows that.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    loop {
        let (byte, rest) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if let Some((high, low)) = digit(high).zip(digit(low)) =>
            {
                ((high << 4 | low) as u8, rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => {
                let known = b"nrtba".iter().position(|letter| letter == escaped);
                (known.map_or(*escaped, |at| b"\n\r\t\x08\x07"[at]), rest)
            }
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => return Some(rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
        text = rest;
    }
}
