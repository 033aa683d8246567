//! The patterns of `KEYS` and `SCAN`, which work on bytes and are never malformed.

/// Whether all of `text` fits a pattern with `*`, `?`, `[a-z]`, `[^a]` and `\`.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut pattern, mut text) = (pattern, text);
    // What follows the last star, and the text that it was tried on. No earlier star needs another try.
    let mut after_star = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, after_star) = (rest, Some((rest, text)));
        } else if let [byte, later @ ..] = text
            && let Some(rest) = step(pattern, *byte)
        {
            (pattern, text) = (rest, later);
        } else if pattern.is_empty() && text.is_empty() {
            return true;
        } else if let Some((rest, [_, later @ ..])) = after_star {
            (pattern, text, after_star) = (rest, later, Some((rest, later)));
        } else {
            return false;
        }
    }
}

/// The rest of the pattern, if its start takes `byte`.
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (takes, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_listed, rest) = look_up(class, byte);
            (!is_listed, rest)
        }
        [b'[', class @ ..] => look_up(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    takes.then_some(rest)
}

/// Whether a class lists `byte`, and what follows it. One that is not closed ends with the pattern.
fn look_up(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_listed = false;
    loop {
        let (one, other, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] | rest @ [] => return (is_listed, rest),
            [one, b'-', other, rest @ ..] => (one, other, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_listed |= (one.min(other)..=one.max(other)).contains(&&byte);
        class = rest;
    }
}
