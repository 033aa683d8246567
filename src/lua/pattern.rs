//! What a pattern match would cost. Lua's own cannot be stopped, and may backtrack for years.
//!
//! This goes the same way through the text first, and keeps only what decides where that leads.

/// Matching recurses once for each item of a pattern, and Lua 5.1 does not guard its stack.
pub(super) const MAX_PATTERN_BYTES: usize = 4096;

struct Rehearsal<'a> {
    text: &'a [u8],
    /// Where each begins, and where it ends once it is closed.
    captures: Vec<(usize, Option<usize>)>,
    spent: usize,
    budget: usize,
}

/// About how many bytes are compared to find the first match from `start` on, or else `every` one.
/// It stops counting soon after `budget`.
pub(super) fn cost(text: &[u8], pattern: &[u8], start: usize, every: bool, budget: usize) -> usize {
    let pattern = pattern.split(|&byte| byte == 0).next().unwrap_or_default();
    let anchored = pattern.strip_prefix(b"^");
    let mut rehearsal = Rehearsal { text, captures: Vec::new(), spent: 0, budget };
    let mut at = start.min(text.len());
    while at <= text.len() && rehearsal.spent <= budget {
        rehearsal.captures.clear();
        match rehearsal.go(at, anchored.unwrap_or(pattern)) {
            _ if anchored.is_some() => break,
            Some(_) if !every => break,
            end => at = end.unwrap_or(at).max(at + 1),
        }
    }
    rehearsal.spent
}

impl Rehearsal<'_> {
    /// The end of a match at `at`. One that is over the budget counts as found, which ends the search.
    fn go(&mut self, at: usize, pattern: &[u8]) -> Option<usize> {
        self.spent += 1;
        let rest = &self.text[at..];
        match pattern {
            _ if self.spent > self.budget => Some(at),
            [] => Some(at),
            [b'$'] => rest.is_empty().then_some(at),
            [b'(', later @ ..] => {
                self.captures.push((at, None));
                self.go(at, later).or_else(|| self.captures.pop().and(None))
            }
            [b')', later @ ..] => {
                self.spent += self.captures.len();
                let open = self.captures.iter().rposition(|(_, end)| end.is_none())?;
                self.captures[open].1 = Some(at);
                self.go(at, later).or_else(|| self.captures[open].1.take().and(None))
            }
            [b'%', b'b', open, close, later @ ..] => {
                let mut depth = 1;
                let length = rest.strip_prefix(&[*open])?.iter().position(|byte| {
                    self.spent += 1;
                    depth += if byte == close { -1 } else { i32::from(byte == open) };
                    depth == 0
                })?;
                self.go(at + length + 2, later)
            }
            [b'%', b'f', later @ ..] => {
                let (class, later) = split_class(later)?;
                let mut has = |at: Option<usize>| {
                    self.takes(class, at.and_then(|at| self.text.get(at).copied()).unwrap_or(0))
                };
                (!has(at.checked_sub(1)) && has(Some(at))).then(|| self.go(at, later))?
            }
            [b'%', digit @ b'1'..=b'9', later @ ..] => {
                let &(start, end) = self.captures.get(usize::from(digit - b'1'))?;
                let captured = &self.text[start..end?];
                self.spent += captured.len() / 16;
                rest.starts_with(captured).then(|| self.go(at + captured.len(), later))?
            }
            _ => self.repeat(at, split_class(pattern)?),
        }
    }

    fn repeat(&mut self, at: usize, (class, later): (&[u8], &[u8])) -> Option<usize> {
        let (least, most, later) = match later {
            [b'-', later @ ..] => return self.repeat_lazily(at, class, later),
            [b'?', later @ ..] => (0, 1, later),
            [b'*', later @ ..] => (0, usize::MAX, later),
            [b'+', later @ ..] => (1, usize::MAX, later),
            _ => (1, 1, later),
        };
        let bytes = self.text[at..].iter().take(most);
        let taken = bytes.take_while(|&&byte| self.takes(class, byte)).count();
        (least..=taken).rev().find_map(|taken| self.go(at + taken, later))
    }

    fn repeat_lazily(&mut self, mut at: usize, class: &[u8], later: &[u8]) -> Option<usize> {
        loop {
            if let Some(end) = self.go(at, later) {
                return Some(end);
            }
            at = self.takes(class, *self.text.get(at)?).then_some(at + 1)?;
        }
    }

    fn takes(&mut self, class: &[u8], byte: u8) -> bool {
        self.spent += class.len();
        self.spent <= self.budget
            && match class {
                [b'.'] => true,
                [b'[', b'^', set @ .., _] => !is_listed(set, byte),
                [b'[', set @ .., _] => is_listed(set, byte),
                _ => is_listed(class, byte),
            }
    }
}

/// The class of single bytes that a pattern begins with, and the rest. Lua refuses one with no end.
fn split_class(pattern: &[u8]) -> Option<(&[u8], &[u8])> {
    let item_at = |at: usize| Some(at + if *pattern.get(at)? == b'%' { 2 } else { 1 });
    let mut end = item_at(0)?;
    if pattern[0] == b'[' {
        end = item_at(1 + usize::from(pattern.get(1) == Some(&b'^')))?;
        while *pattern.get(end)? != b']' {
            end = item_at(end)?;
        }
        end += 1;
    }
    pattern.split_at_checked(end)
}

fn is_listed(mut set: &[u8], byte: u8) -> bool {
    loop {
        let (has, rest) = match set {
            [b'%', name, rest @ ..] => (is_of_class(*name, byte), rest),
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [literal, rest @ ..] => (*literal == byte, rest),
            [] => return false,
        };
        if has {
            return true;
        }
        set = rest;
    }
}

fn is_of_class(name: u8, byte: u8) -> bool {
    let has = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b'\t'..=b'\r' | b' '),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    has == name.is_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    const ITEMS: &str =
        "a b 1 . %d %A %. [ab] [^a-c%d] []] [a-] * + - ? ( ) (a) %1 %bab %f[a] $ [ %";

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_rehearsal_ends_where_luas_match_does(
            items in vec(select(Vec::from_iter(ITEMS.split(' '))), 0..5),
            text in r"[ab1.\]-]{0,6}",
        ) {
            let (lua, pattern) = (mlua::Lua::new(), items.concat());
            let find = lua.load("local _, last = string.find(...) return last");
            let mut rehearsal =
                Rehearsal { text: text.as_bytes(), captures: Vec::new(), spent: 0, budget: 1 << 20 };
            let end = rehearsal.go(0, pattern.as_bytes());
            if let Ok(expected) = find.call::<Option<usize>>((&*text, format!("^{pattern}"))) {
                prop_assert_eq!(end, expected);
            }
        }
    }
}
