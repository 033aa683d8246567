//! Reads the objects of one kind in pieces of bounded size, however large and many they are.

use std::{marker::PhantomData, pin::pin, time::Duration};

use futures::{AsyncBufRead, AsyncReadExt};
use http::{HeaderValue, header::ACCEPT_ENCODING};
use kube::api::{ListParams, ObjectList, WatchParams};
use kube::{Client, Error, Resource, Result, core::Request};
use serde::de::DeserializeOwned;

use super::call::{parse, within};

const PAGE_OBJECTS: u32 = 500;
/// A larger page is asked for again, with fewer objects.
pub(crate) const PAGE_BYTES: usize = 4 << 20;

pub(crate) trait Object:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static> Object
    for K
{
}

pub(crate) struct Collection<K> {
    client: Client,
    request: Request,
    fields: Option<String>,
    kind: PhantomData<K>,
}

impl<K: Object> Collection<K> {
    /// The objects in `namespace`, or in all.
    pub(crate) fn new(client: &Client, namespace: Option<&str>) -> Self {
        let request = Request::new(K::url_path(&(), namespace));
        Self { client: client.clone(), request, fields: None, kind: PhantomData }
    }

    /// Only those that match this field selector.
    pub(crate) fn with_fields(self, fields: String) -> Self {
        Self { fields: Some(fields), ..self }
    }

    /// Each page must come within `deadline`.
    pub(crate) fn list(&self, deadline: Duration) -> Listing<'_, K> {
        let options = ListParams { field_selector: self.fields.clone(), ..ListParams::default() };
        Listing { of: self, options: options.limit(PAGE_OBJECTS), deadline, version: None }
    }

    /// A line for each change after `version`, until the API server ends it after `seconds`.
    pub(super) async fn changes(
        &self,
        version: &str,
        seconds: u32,
    ) -> Result<impl AsyncBufRead + use<K>> {
        let options = WatchParams { field_selector: self.fields.clone(), ..WatchParams::default() };
        let watch = if K::metadata_api() { Request::watch_metadata } else { Request::watch };
        let request = watch(&self.request, &options.timeout(seconds), version);
        let mut request = request.map_err(Error::BuildRequest)?;
        // A client with kube's gzip feature would decode only the first event.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        self.client.request_stream(request).await
    }
}

pub(crate) struct Listing<'a, K> {
    of: &'a Collection<K>,
    options: ListParams,
    deadline: Duration,
    /// What to watch from. Set by the last page.
    pub(super) version: Option<String>,
}

impl<K: Object> Listing<'_, K> {
    pub(crate) async fn next_page(&mut self) -> Result<Option<Vec<K>>> {
        while self.version.is_none() {
            let limit = self.options.limit.unwrap_or(PAGE_OBJECTS);
            // One object cannot be split, and etcd limits its size.
            let most = if limit == 1 { usize::MAX } else { PAGE_BYTES };
            let json = within(self.deadline, self.read(most)).await?;
            if json.len() == most {
                let begun = String::from_utf8_lossy(&json).matches(r#""uid":"#).count() as u32;
                self.options.limit = Some((begun.min(limit) / 2).max(1));
                continue;
            } else if json.len() < PAGE_BYTES / 4 {
                self.options.limit = Some(PAGE_OBJECTS.min(limit * 2));
            }
            let ObjectList { metadata, items, .. } = parse(json).await?;
            self.options.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if self.options.continue_token.is_none() {
                self.version = Some(metadata.resource_version.unwrap_or_default());
            }
            return Ok(Some(items));
        }
        Ok(None)
    }

    /// The next page, up to `most` bytes of it.
    async fn read(&self, most: usize) -> Result<Vec<u8>> {
        let list = if K::metadata_api() { Request::list_metadata } else { Request::list };
        let request = list(&self.of.request, &self.options).map_err(Error::BuildRequest)?;
        let mut body = pin!(self.of.client.request_stream(request).await?.take(most as u64));
        let mut json = Vec::new();
        body.read_to_end(&mut json).await.map_err(Error::ReadEvents)?;
        Ok(json)
    }
}
