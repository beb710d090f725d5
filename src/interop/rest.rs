//! The read side of Iceberg's REST catalog protocol, over the tables that are exported as Iceberg.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::FutureExt;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::common::capped::CappedListener;
use crate::common::tls::{self, TlsListener};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::ids::TableId;
use crate::format::names::TableName;
use crate::interop::{TableFormat, exports, newest_export};

/// How long requests may take to end once the server stops.
const GRACE: Duration = Duration::from_secs(10);
const ENDPOINTS: [&str; 7] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/metrics",
];

/// A read-only Iceberg REST catalog of a lake's [exports](crate::Lake::export). Each schema is a namespace.
///
/// ```
/// # #[tokio::main] async fn main() -> rowlake::Result<()> {
/// # let (lake, stop) = (rowlake::Lake::temporary().await?, async {});
/// let catalog = rowlake::IcebergCatalog::bind("127.0.0.1:0", Some("a long random token")).await?;
/// println!("listening on http://{}", catalog.address());
/// catalog.serve(&lake, stop).await?;
/// # Ok(()) }
/// ```
pub struct IcebergCatalog {
    socket: TcpListener,
    address: SocketAddr,
    /// The token's digest. The time that it takes to compare two says nothing of the token.
    token: Option<Vec<u8>>,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    idle_timeout: Duration,
}

impl std::fmt::Debug for IcebergCatalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("IcebergCatalog").field(&self.address).finish()
    }
}

impl IcebergCatalog {
    /// Begins to listen at `host:port`. Clients must send any `token` as a bearer's, and any address but loopback needs one.
    pub async fn bind(address: &str, token: Option<&str>) -> Result<Self> {
        if token == Some("") {
            bail!(Invalid, "the token is empty");
        }
        let if_public = || match token {
            Some(_) => Ok(()),
            None => bail!(Invalid, "{address} can be reached from other machines, so the catalog needs a token"),
        };
        let (socket, address) = crate::common::listen::bind(address, if_public).await?;
        Ok(Self {
            socket,
            address,
            tls: None,
            max_connections: 100,
            idle_timeout: Duration::from_secs(30),
            token: token.map(|token| digest(&SHA256, token.as_bytes()).as_ref().to_vec()),
        })
    }

    /// Answers only over TLS, with a chain of certificates and their key, both in PEM.
    pub fn with_tls(self, certificates: &[u8], key: &[u8]) -> Result<Self> {
        Ok(Self { tls: Some(tls::acceptor(certificates, key, "http/1.1", false)?), ..self })
    }

    /// The most clients at a time; others wait. The default is 100.
    #[must_use]
    pub fn with_max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Ends a connection that has been given no answer for so long. The default is 30 seconds.
    #[must_use]
    pub fn with_idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// With the port that was chosen, if 0 was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) async fn serve_engine(self, engine: Engine, stop: impl Future<Output = ()>) -> Result<()> {
        let routes = routes(engine, self.token);
        let (tell, stopping) = tokio::sync::oneshot::channel::<()>();
        let stopping = async { drop(stopping.await) };
        let (most, idle) = (self.max_connections, self.idle_timeout);
        let serving = match self.tls {
            Some(tls) => axum::serve(CappedListener::new(TlsListener::new(self.socket, tls), most, idle), routes)
                .with_graceful_shutdown(stopping)
                .into_future()
                .boxed(),
            None => axum::serve(CappedListener::new(self.socket, most, idle), routes)
                .with_graceful_shutdown(stopping)
                .into_future()
                .boxed(),
        };
        tokio::select! {
            served = serving => served.map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause)),
            () = async {
                stop.await;
                drop(tell);
                tokio::time::sleep(GRACE).await;
            } => Ok(()),
        }
    }
}

impl axum::serve::Listener for TlsListener {
    type Io = tokio_rustls::server::TlsStream<tokio::net::TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        self.next().await
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// The protocol's error: its status, its type and its message.
struct Refusal(StatusCode, &'static str, String);

type Answer = std::result::Result<Json<Value>, Refusal>;

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": {"message": self.2, "type": self.1, "code": self.0.as_u16()}}))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unavailable => {
                Self(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException", error.to_string())
            }
            _ => Self(StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError", error.to_string()),
        }
    }
}

/// A web page can reach loopback under a name of its own.
fn names_no_other_domain(headers: &HeaderMap) -> bool {
    let host =
        headers.get(header::HOST).and_then(|host| url::Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
    host.is_none_or(|url| url.domain().is_none_or(|name| name == "localhost"))
}

fn routes(engine: Engine, token: Option<Vec<u8>>) -> Router {
    Router::new()
        .route("/v1/config", get(async || Json(json!({"defaults": {}, "overrides": {}, "endpoints": ENDPOINTS}))))
        .route("/v1/namespaces", get(namespaces))
        .route("/v1/namespaces/{namespace}", get(namespace))
        .route("/v1/namespaces/{namespace}/tables", get(tables))
        .route("/v1/namespaces/{namespace}/tables/{table}", get(table))
        .route("/v1/namespaces/{namespace}/tables/{table}/metrics", post(StatusCode::NO_CONTENT))
        .fallback(unserved)
        .method_not_allowed_fallback(unserved)
        .layer(middleware::from_fn_with_state(token, admit))
        .with_state(engine)
}

async fn admit(State(token): State<Option<Vec<u8>>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|given| given.to_str().ok()?.split_once(' '));
    let given = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, given)| digest(&SHA256, given.as_bytes()));
    let refusal = match token {
        Some(token) if given.is_none_or(|given| given.as_ref() != token) => {
            Some("the bearer's token is missing or wrong")
        }
        None if !names_no_other_domain(request.headers()) => {
            Some("without a token the catalog answers only as localhost or an address")
        }
        _ => None,
    };
    if let Some(message) = refusal {
        return Refusal(StatusCode::UNAUTHORIZED, "NotAuthorizedException", message.into()).into_response();
    }
    let asks_only_whether = request.method() == Method::HEAD;
    let response = next.run(request).await;
    if asks_only_whether && response.status().is_success() { StatusCode::NO_CONTENT.into_response() } else { response }
}

async fn unserved(method: Method) -> Refusal {
    if matches!(method, Method::GET | Method::HEAD) {
        return Refusal(
            StatusCode::NOT_FOUND,
            "NotFoundException",
            "this catalog has only namespaces and tables".into(),
        );
    }
    Refusal(StatusCode::FORBIDDEN, "ForbiddenException", "this catalog is read-only; write through Rowlake".into())
}

/// The name and the exported tables of a schema.
async fn contents(
    engine: &Engine,
    namespace: &str,
) -> std::result::Result<(String, Vec<(TableId, TableName)>), Refusal> {
    let view = engine.view().await?;
    let Some(schema) = view.definitions.find_schema(namespace) else {
        return Err(Refusal(
            StatusCode::NOT_FOUND,
            "NoSuchNamespaceException",
            format!("there is no namespace {namespace}"),
        ));
    };
    let exported = exports(engine).await?.into_iter().filter(|(_, format)| *format == TableFormat::Iceberg);
    let tables =
        exported.filter_map(|(id, _)| view.definitions.table_by_id(id)).filter(|table| table.schema_id == schema.id);
    Ok((schema.name.clone(), tables.map(|table| (table.id, table.name.clone())).collect()))
}

async fn namespaces(State(engine): State<Engine>, Query(query): Query<HashMap<String, String>>) -> Answer {
    if let Some(parent) = query.get("parent").filter(|parent| !parent.is_empty()) {
        return contents(&engine, parent).await.map(|_| Json(json!({"namespaces": []})));
    }
    let view = engine.view().await?;
    Ok(Json(json!({"namespaces": Vec::from_iter(view.definitions.schemas().map(|schema| [&schema.name]))})))
}

async fn namespace(State(engine): State<Engine>, Path(namespace): Path<String>) -> Answer {
    Ok(Json(json!({"namespace": [contents(&engine, &namespace).await?.0], "properties": {}})))
}

async fn tables(State(engine): State<Engine>, Path(namespace): Path<String>) -> Answer {
    let (_, mut tables) = contents(&engine, &namespace).await?;
    tables.sort_by(|a, b| a.1.table.cmp(&b.1.table));
    let identifiers = tables.iter().map(|(_, name)| json!({"namespace": [name.schema], "name": name.table}));
    Ok(Json(json!({"identifiers": Vec::from_iter(identifiers)})))
}

async fn table(State(engine): State<Engine>, Path((namespace, table)): Path<(String, String)>) -> Answer {
    let missing =
        || Refusal(StatusCode::NOT_FOUND, "NoSuchTableException", format!("no table {namespace}.{table} is exported"));
    let (_, tables) = contents(&engine, &namespace)
        .await
        .map_err(|refusal| if refusal.0 == StatusCode::NOT_FOUND { missing() } else { refusal })?;
    let (id, _) = tables.into_iter().find(|(_, name)| name.table.eq_ignore_ascii_case(&table)).ok_or_else(missing)?;
    let location = newest_export(&engine, id, TableFormat::Iceberg).await?.ok_or_else(missing)?;
    let bytes = engine.storage().locate_outside(&location)?.read_all().await?;
    let metadata: Value = serde_json::from_slice(&bytes).map_err(|cause| Error::wrap(ErrorKind::Corrupt, cause))?;
    Ok(Json(json!({"metadata-location": location, "metadata": metadata, "config": {}})))
}
