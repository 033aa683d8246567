//! A read-only page of every map, for the person whose kubeconfig it uses.
//!
//! The page polls the `index`, which watches keep current, and asks for a map's `detail` when that
//! has changed. Only the index stays in memory.

mod detail;
mod index;
mod key_space;
mod verdict;

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use axum::{
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use kube::{Api, Client, api::ListParams, core::DeserializeGuard};
use tokio::{net::TcpListener, sync::Semaphore};

use self::{detail::Detail, index::Index};
use crate::{
    api::{ShardMap, ShardMember, call::within, collection::Collection},
    offload,
};

const DEADLINE: Duration = Duration::from_secs(15);
const DETAILS_AT_ONCE: usize = 2;
const JSON: &str = "application/json";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/sections.js", SCRIPT, include_str!("page/sections.js")),
    ("/key-space.js", SCRIPT, include_str!("page/key-space.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// The server behind the page.
pub struct Dashboard {
    client: Client,
    index: Index,
    details: Semaphore,
}

impl Dashboard {
    /// For the maps in `namespace`. Without one it shows all, or those of the client's own namespace
    /// if it may list no others.
    pub async fn connect(client: Client, namespace: Option<&str>) -> kube::Result<Self> {
        let own = Some(client.default_namespace());
        let namespace = match may_list(&client, namespace).await {
            Err(kube::Error::Api(refusal))
                if refusal.code == StatusCode::FORBIDDEN && namespace.is_none() =>
            {
                may_list(&client, own).await.map(|()| own)?
            }
            listed => listed.map(|()| namespace)?,
        };
        let index = Index::new(namespace);
        Ok(Self { client, index, details: Semaphore::new(DETAILS_AT_ONCE) })
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let dashboard = Arc::new(self);
        let routes = FILES.into_iter().fold(axum::Router::new(), |routes, (path, kind, text)| {
            routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
        });
        let routes = routes
            .route("/api/maps", get(async |State(it): State<Arc<Self>>| json(it.index.to_json())))
            .route("/api/maps/{namespace}/{name}", get(detail))
            .layer(middleware::from_fn(guard));
        tokio::select! {
            served = axum::serve(listener, routes.with_state(dashboard.clone())) => served,
            () = dashboard.index.keep(&dashboard.client) => Ok(()),
        }
    }

    async fn read(
        &self,
        namespace: &str,
        name: &str,
    ) -> kube::Result<(ShardMap, Vec<ShardMember>)> {
        let map =
            within(DEADLINE, Api::namespaced(self.client.clone(), namespace).get(name)).await?;
        let stored =
            Collection::<DeserializeGuard<ShardMember>>::new(&self.client, Some(namespace));
        let stored = stored.with_fields(format!("spec.shardMap={name}"));
        let (mut listing, mut members) = (stored.list(DEADLINE), Vec::new());
        while let Some(page) = listing.next_page().await? {
            members.extend(page.into_iter().filter_map(|member| member.0.ok()));
        }
        Ok((map, members))
    }
}

async fn may_list(client: &Client, namespace: Option<&str>) -> kube::Result<()> {
    let api = match namespace {
        Some(namespace) => Api::<ShardMap>::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    within(DEADLINE, api.list_metadata(&ListParams::default().limit(1))).await.map(drop)
}

async fn detail(
    State(dashboard): State<Arc<Dashboard>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    // This also keeps any other text out of the paths that the API server is asked for.
    if !dashboard.index.has(&namespace, &name) {
        return (StatusCode::NOT_FOUND, "There is no such map.").into_response();
    }
    let _turn = dashboard.details.acquire().await;
    match dashboard.read(&namespace, &name).await {
        Ok((map, members)) => json(offload::run(move || Detail::json(&map, &members)).await),
        Err(error) => {
            (StatusCode::BAD_GATEWAY, format!("Cannot read the map: {error}")).into_response()
        }
    }
}

fn json(text: String) -> Response {
    ([(header::CONTENT_TYPE, JSON)], text).into_response()
}

/// Another site could otherwise point a name of its own at loopback, and read the cluster.
async fn guard(request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if !host.is_some_and(|host| is_loopback(host.host())) {
        return (StatusCode::FORBIDDEN, "Open this page as localhost.").into_response();
    }
    let mut response = next.run(request).await;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
