//! The API server's rules for the names and labels of any object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::error::FieldError;

const MAX_LABEL_BYTES: usize = 63;
const MAX_SUBDOMAIN_BYTES: usize = 253;
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub fn check(metadata: &ObjectMeta) -> Result<(), FieldError> {
    let name =
        metadata.name.as_deref().ok_or_else(|| FieldError::new("metadata.name", "is required"))?;
    check_name(name).map_err(|problem| FieldError::new("metadata.name", problem))?;

    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    if namespace.len() > MAX_LABEL_BYTES || !(namespace.is_empty() || is_dns_label(namespace)) {
        let problem =
            format!("must be up to {MAX_LABEL_BYTES} lowercase letters, digits and dashes");
        return Err(FieldError::new("metadata.namespace", problem));
    }

    for (key, value) in metadata.labels.iter().flatten() {
        if !is_key(key) || !(value.is_empty() || is_word(value)) {
            return Err(not_a_word(format!("metadata.labels.{key}"), "a key and its value"));
        }
    }

    let mut annotations = metadata.annotations.iter().flatten();
    if annotations.clone().map(|(key, value)| key.len() + value.len()).sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        let problem = format!("must have at most {MAX_ANNOTATION_BYTES} bytes");
        return Err(FieldError::new("metadata.annotations", problem));
    }
    match annotations.find(|(key, _)| !is_key(&key.to_lowercase())) {
        Some((key, _)) => Err(not_a_word(format!("metadata.annotations.{key}"), "a key")),
        None => Ok(()),
    }
}

/// Also parses arguments, which would otherwise become part of a request's path.
pub fn check_name(name: &str) -> Result<String, String> {
    if is_subdomain(name) {
        return Ok(name.to_owned());
    }
    Err(format!(
        "must be up to {MAX_SUBDOMAIN_BYTES} lowercase letters and digits, with dashes or dots between"
    ))
}

fn not_a_word(field: String, what: &str) -> FieldError {
    let rule = "letters and digits, with . _ or - between";
    FieldError::new(field, format!("{what} must be up to {MAX_LABEL_BYTES} {rule}"))
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_word(name),
        None => is_word(key),
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && is_made_of(text, |c| c.is_ascii_alphanumeric(), "._-")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_BYTES && text.split('.').all(is_dns_label)
}

fn is_dns_label(text: &str) -> bool {
    is_made_of(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_made_of(text: &str, is_edge: fn(char) -> bool, between: &str) -> bool {
    text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || between.contains(c))
}
