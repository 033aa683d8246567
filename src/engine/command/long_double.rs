//! Floats as Valkey has them on x86. With 64 bits in place of 80, 0.1 and 0.2 would not make 0.3.

use num_bigint::BigUint;
use rustc_apfloat::{Float, Round, Status, ieee::X87DoubleExtended};

const MAX_TEXT_BYTES: usize = 5119;
const DECIMALS: usize = 17;
/// A value is its 64 bits of significand, times two to its exponent less this.
const BIAS: i32 = 16383 + 63;

/// As C's `strtold`, but all of the word must be a number that is in range.
pub(super) fn parse(word: &[u8]) -> Option<X87DoubleExtended> {
    let text = str::from_utf8(word).ok().filter(|text| text.len() <= MAX_TEXT_BYTES)?;
    let mut text = text.to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    if unsigned.starts_with("inf") {
        return text.parse::<f64>().ok().map(|_| X87DoubleExtended::INFINITY);
    } else if !unsigned.starts_with("0x") {
        // The exact parser is more lenient than C, and this one is not.
        text.parse::<f64>().ok().filter(|it| !it.is_nan())?;
    } else if !text.contains('p') {
        text += "p0";
    }
    let parsed = X87DoubleExtended::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let is_out_of_range = parsed.status.contains(Status::OVERFLOW)
        || parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
    (!is_out_of_range).then_some(parsed.value)
}

/// A finite number with 17 decimals, less the zeros at their end.
pub(super) fn format(number: X87DoubleExtended) -> String {
    let bits = number.to_bits();
    let exponent = ((bits >> 64) as i32 & 0x7fff).max(1) - BIAS;
    let scaled = BigUint::from(bits as u64) * 10u64.pow(DECIMALS as u32);
    let rounded = match exponent.unsigned_abs() {
        shift if exponent >= 0 => scaled << shift,
        shift => {
            // Just under a half rounds a tie down, and one more rounds it up to an even digit.
            let is_odd = u8::from(scaled.bit(shift.into()));
            (scaled + (BigUint::from(1u8) << (shift - 1)) - 1u8 + is_odd) >> shift
        }
    };
    let sign = if number.is_negative() && rounded != BigUint::ZERO { "-" } else { "" };
    let digits = format!("{rounded:0>width$}", width = DECIMALS + 1);
    let (whole, decimals) = digits.split_at(digits.len() - DECIMALS);
    format!("{sign}{whole}.{decimals}").trim_end_matches('0').trim_end_matches('.').to_owned()
}
