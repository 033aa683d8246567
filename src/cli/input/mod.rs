//! What a verb reads from files and standard input.

mod file;
pub mod manifest;

pub use self::file::Input;
