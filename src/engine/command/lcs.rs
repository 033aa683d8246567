//! The longest common subsequence of two values.

use bytes::Bytes;

use super::{
    Keyspace, Outcome, Reply,
    words::{integer, keyword, syntax_error},
};

/// The table has a cell for each pair of bytes.
const MAX_CELLS: usize = 4 << 20;

/// Bytes that follow each other in both values: where they start in each, and how many they are.
struct Run {
    starts: [usize; 2],
    length: usize,
}

pub(super) fn lcs(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let (mut indexes, mut length_only, mut with_lengths, mut shortest) = (false, false, false, 0);
    let mut options = words[3..].iter();
    while let Some(option) = options.next() {
        match &keyword(option)[..] {
            b"idx" => indexes = true,
            b"len" => length_only = true,
            b"withmatchlen" => with_lengths = true,
            b"minmatchlen" => shortest = integer(options.next().ok_or_else(syntax_error)?)?,
            _ => return Err(syntax_error()),
        }
    }
    if indexes && length_only {
        return Err(Reply::error("If you want both the length and indexes, please just use IDX."));
    }
    let [a, b] = [&words[1], &words[2]].map(|key| keyspace.value(key).unwrap_or_default());
    let cells = (a.len() + 1) * (b.len() + 1);
    if cells > MAX_CELLS {
        return Err(Reply::error(
            "Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    keyspace.spend(cells);
    let runs = runs(&a, &b);
    let length = Reply::from(runs.iter().map(|run| run.length).sum::<usize>());
    let describe = |run: &Run| {
        let range = |start| Reply::from_iter([start, start + run.length - 1].map(Reply::from));
        let ranges = run.starts.into_iter().map(range);
        ranges.chain(with_lengths.then(|| run.length.into())).collect()
    };
    Ok(if indexes {
        let matches = runs.iter().filter(|run| run.length as i64 >= shortest).map(describe);
        Reply::map([("matches", matches.collect()), ("len", length)])
    } else if length_only {
        length
    } else {
        let bytes = runs.iter().rev().flat_map(|run| &a[run.starts[0]..][..run.length]);
        Reply::Bulk(bytes.copied().collect())
    })
}

/// The last run first. Of several subsequences of one length, it picks the one that Valkey does.
fn runs(a: &[u8], b: &[u8]) -> Vec<Run> {
    let cell = |i: usize, j: usize| i * (b.len() + 1) + j;
    // Within the limit, the shorter value has at most 2,047 bytes.
    let mut lengths = vec![0u16; cell(a.len(), b.len()) + 1];
    for (i, j) in itertools::iproduct!(0..a.len(), 0..b.len()) {
        lengths[cell(i + 1, j + 1)] = match a[i] == b[j] {
            true => lengths[cell(i, j)] + 1,
            false => lengths[cell(i, j + 1)].max(lengths[cell(i + 1, j)]),
        };
    }
    let (mut runs, mut i, mut j) = (Vec::<Run>::new(), a.len(), b.len());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            let later = runs.pop_if(|run| run.starts == [i, j]).map_or(0, |run| run.length);
            (i, j) = (i - 1, j - 1);
            runs.push(Run { starts: [i, j], length: later + 1 });
        } else if lengths[cell(i - 1, j)] > lengths[cell(i, j - 1)] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}
