//! The tokens of a port, and how gRPC calls carry them.

use std::path::Path;

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use tonic::{Request, Status, metadata::AsciiMetadataValue, service::Interceptor};

use super::{
    Error, Security,
    file::{Cause, Reloaded, Source},
};

const MAX_TOKENS: usize = 16;
const MAX_TOKEN_BYTES: usize = 1024;
/// Where `openssl` and `base64` wrap their output.
const BASE64_COLUMNS: [usize; 2] = [64, 76];
const GUESSABLE_BYTES: usize = 16;
const HEADER: &str = "authorization";
const SCHEME: &str = "Bearer ";

/// The lines of a token file. All are accepted, and the first is presented.
pub(super) struct Tokens {
    header: AsciiMetadataValue,
    /// What is compared, so that the time taken gives away not even the length.
    digests: Vec<[u8; 32]>,
}

impl Tokens {
    pub(super) fn follow(path: &Path) -> Result<Reloaded<Self>, Error> {
        Reloaded::of_one(Source::new("token", path), Self::parse)
    }

    fn parse(contents: &[u8]) -> Result<Self, Cause> {
        let lines = contents.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let tokens: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        let is_valid = |token: &&[u8]| {
            token.len() <= MAX_TOKEN_BYTES && token.iter().all(u8::is_ascii_graphic)
        };
        if !(1..=MAX_TOKENS).contains(&tokens.len()) || !tokens.iter().all(is_valid) {
            Err(format!(
                "it must have 1 to {MAX_TOKENS} lines, each of 1 to {MAX_TOKEN_BYTES} ASCII \
                 characters without spaces"
            ))?;
        }
        if let [first, .., last] = tokens[..]
            && BASE64_COLUMNS.contains(&first.len())
            && last.len() < GUESSABLE_BYTES
        {
            Err(
                "it looks like one token that was wrapped, whose short last line anyone could guess",
            )?;
        }
        let mut header = AsciiMetadataValue::try_from([SCHEME.as_bytes(), tokens[0]].concat())?;
        header.set_sensitive(true);
        let digests = tokens.iter().map(|token| Sha256::digest(token).into()).collect();
        Ok(Self { header, digests })
    }

    pub(super) fn accept(&self, presented: &[u8]) -> bool {
        let presented = Sha256::digest(presented);
        let matches = self.digests.iter().map(|digest| presented[..].ct_eq(digest));
        matches.fold(Choice::from(0), |any, this| any | this).into()
    }
}

/// Refuses calls that lack a token.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct RequireToken(pub(super) Security);

impl Interceptor for RequireToken {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get(HEADER).map(AsciiMetadataValue::as_bytes);
        let token = header.and_then(|header| header.strip_prefix(SCHEME.as_bytes()));
        if self.0.accepts(token.unwrap_or_default()) {
            return Ok(request);
        }
        Err(Status::unauthenticated("the node refused the token: it is wrong or missing"))
    }
}

/// Adds the token to calls.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct PresentToken(pub(super) Option<Reloaded<Tokens>>);

impl Interceptor for PresentToken {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(tokens) = &self.0 {
            request.metadata_mut().insert(HEADER, tokens.get().header.clone());
        }
        Ok(request)
    }
}
