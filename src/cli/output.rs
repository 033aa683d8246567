//! Everything that reaches standard output goes through here.

use std::io::{self, Write};

use anyhow::{Context, Result};

/// Standard output was closed, as by `| head`. It ends the command and is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ReaderLeft;

/// Like `print!`, which would panic on a closed pipe.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// `text` with control characters spelled out, so that no name or key can drive a terminal.
pub fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            inert.extend(character.escape_default());
        } else {
            inert.push(character);
        }
    }
    inert
}

/// An error and its causes, without those that an outer message already quotes.
pub fn explained(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message.lines().map(inert).collect::<Vec<_>>().join("\n")
}
