//! kubectl reads YAML 1.1 with Go's rules for numbers, which differ from our parser's at the edges.

use serde_json::Value;
use shardmap::engine::spec::limits::MAX_BARE_INTEGER;

/// What kubectl makes of a scalar that we parsed as `value`, or why it is ambiguous.
pub fn as_kubectl_reads(value: &Value, spelling: &str) -> Result<Value, String> {
    // `yEs` is no boolean there, and `1e400` no infinity.
    let mut tail = spelling.chars().skip(1);
    let is_mixed_case = tail.any(char::is_uppercase) && spelling != spelling.to_uppercase();
    let overflowed = value == ".inf" && spelling.starts_with(|c: char| c.is_ascii_digit());
    if (value.is_boolean() && is_mixed_case) || overflowed {
        return Ok(spelling.into());
    }

    // `0X10`, `1__0` and `1_0.0` are numbers there, though we parsed them as text.
    let may_be_number = value.is_number()
        || (spelling.contains(['_', 'X', 'O', 'B']) && !spelling.starts_with('_'));
    if !may_be_number {
        return Ok(value.clone());
    }
    let digits = spelling.replace('_', "");
    match (go_integer(&digits), digits.parse::<i64>()) {
        (Some(octal), Ok(decimal)) if octal != decimal => Err(format!(
            "kubectl reads {spelling} as {octal}, because a leading zero means octal; \
             write {decimal}, or \"{spelling}\" for text"
        )),
        (Some(integer), _) => Ok(integer.into()),
        (None, _) => {
            let float = value.as_f64().or(digits.parse().ok()).filter(|float| float.is_finite());
            Ok(float.map_or_else(|| value.clone(), number))
        }
    }
}

fn go_integer(digits: &str) -> Option<i64> {
    let unsigned = digits.strip_prefix(['+', '-']).unwrap_or(digits);
    let (radix, unsigned) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = i64::from_str_radix(unsigned, radix).ok();
    let magnitude = magnitude.filter(|_| !unsigned.starts_with(['+', '-']))?;
    Some(if digits.starts_with('-') { -magnitude } else { magnitude })
}

/// kubectl sends `1e9` and `100.0` as integers.
fn number(float: f64) -> Value {
    let is_whole = float.fract() == 0.0 && float.abs() <= MAX_BARE_INTEGER as f64;
    if is_whole { (float as i64).into() } else { float.into() }
}
