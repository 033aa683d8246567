//! Everything that reaches standard output goes through here.

pub mod text;

use std::io::{self, Write};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Serialize;
use shardmap::engine::spec::Spec;

use super::input::manifest::{Manifest, to_yaml};

/// Standard output was closed, as by `| head`. It ends the command and is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct BrokenPipe;

/// Like `print!`, which would panic on a closed pipe.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(BrokenPipe.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// As text, prints the whole file with only the change; as JSON or YAML, the ShardMap alone.
pub fn print_edited(manifest: &Manifest, spec: &Spec, format: Format) -> Result<()> {
    match format {
        Format::Text => print(&manifest.rewritten(spec)?),
        _ => format.print(&manifest.edited(spec)?, |_| String::new()),
    }
}

/// `text` with control characters spelled out, so that no name or key can drive a terminal.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// An error and its causes, without those that an outer message already quotes.
pub fn with_causes(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

/// Tells a person something on standard error, beside output that a program may read.
pub fn note(text: &str) {
    // Nobody is left to tell if standard error is closed.
    let _ = writeln!(io::stderr(), "{}", text.lines().map(escaped).join("\n"));
}

/// `-o`, for the verbs that have a form for programs.
#[derive(clap::Args, Clone, Copy)]
pub struct Output {
    /// Text for people, or JSON or YAML for programs
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Prints `value`, or what `text` makes of it.
    pub fn print<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        print(&match self {
            Format::Text => text(value),
            Format::Json => serde_json::to_string_pretty(value)? + "\n",
            Format::Yaml => to_yaml(&serde_json::to_value(value)?)?,
        })
    }

    /// Stands between two values, so that YAML reads them as two documents.
    pub fn separate(self) -> Result<()> {
        print(match self {
            Format::Text => "\n",
            Format::Json => "",
            Format::Yaml => "---\n",
        })
    }
}
