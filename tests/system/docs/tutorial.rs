//! Types the tutorial into the shell that its first command opens.
//!
//! Each `sh` block must print the `text` block after it, or nothing if there is none.

use std::fs;
use std::process::Command;

use itertools::Itertools;

use super::page;
use crate::harness::{BINARY, Process, ROOT, free_port};

const ROUTER_PORT: &str = "7379";
const NEXT_BLOCK: &str = "--- next block ---";

struct Block<'a> {
    commands: &'a str,
    shown: &'a str,
}

#[tokio::test]
async fn the_tutorial_prints_what_it_shows_and_leaves_nothing_behind() {
    let page = page("learn/tutorial.md").replace(ROUTER_PORT, &free_port().to_string());
    let blocks = blocks(&page);
    let (opening, typed) = blocks.split_first().unwrap();
    let input = tempfile::NamedTempFile::new().unwrap();
    let script = typed.iter().map(|block| format!("echo '{NEXT_BLOCK}'\n{}", block.commands));
    fs::write(&input, script.collect::<String>()).unwrap();

    let scratch = tempfile::tempdir().unwrap();
    let mut command = Command::new("bash");
    command.args(["-c", &format!("exec {} <\"$0\"", opening.commands.trim())]).arg(input.path());
    command.current_dir(ROOT).env("SHARDMAP", BINARY).env("TMPDIR", scratch.path());
    let mut shell = Process::spawn(&mut command);
    assert!(shell.exit().await.success());

    let log = shell.log();
    for (Block { commands, shown }, printed) in typed.iter().zip_eq(log.split(NEXT_BLOCK).skip(1)) {
        assert!(matches(shown, printed), "{commands}\nprinted:{printed}\nand not:\n{shown}");
    }
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn only_an_ellipsis_excuses_a_difference() {
    assert!(matches("a  b\n…\ne …", "a b\nc\nd\ne f"));
    for (shown, printed) in [("", "a"), ("a", "a b"), ("b …", "a b c"), ("… b … a", "a b")] {
        assert!(!matches(shown, printed), "{shown:?} matches {printed:?}");
    }
}

fn blocks(page: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    for fenced in page.split("```").skip(1).step_by(2) {
        match fenced.split_once('\n').unwrap() {
            ("sh", commands) => blocks.push(Block { commands, shown: "" }),
            ("text", shown) => blocks.last_mut().unwrap().shown = shown,
            (language, _) => panic!("a block in {language:?}, which this test would not check"),
        }
    }
    blocks
}

/// Whatever the white space. `…` stands for any text.
fn matches(shown: &str, printed: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().join(" ");
    let printed = squeezed(printed);
    let parts = shown.split('…').map(squeezed).collect_vec();
    let [first, middle @ .., last] = parts.as_slice() else { return parts[0] == printed };
    let between = printed.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let found =
        |rest| middle.iter().try_fold(rest, |rest: &str, part| Some(rest.split_once(part)?.1));
    between.and_then(found).is_some()
}
