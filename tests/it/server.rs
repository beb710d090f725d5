//! The server within a host. PostgreSQL's own clients are in `tests/clients`.

use std::net::SocketAddr;

use rowlake::{Lake, Server};
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Place, Sql};

on_both!(inserts_from_many_connections_share_commits);

async fn serve(lake: &Lake) -> SocketAddr {
    let (listener, lake) = (Server::default().bind("127.0.0.1:0").await.unwrap(), lake.clone());
    let address = listener.address();
    tokio::spawn(async move { listener.serve(&lake, std::future::pending()).await });
    address
}

async fn inserts_from_many_connections_share_commits(place: Place) {
    let lake = place.with("CREATE TABLE t (client INT, note VARCHAR)").await;
    let url = format!("postgres://rowlake@{}/rowlake", serve(&lake).await);
    let clients = (0..32).map(async |client| {
        let mut connection = PgConnection::connect(&url).await.unwrap();
        for _ in 0..10 {
            let insert = sqlx::query("INSERT INTO t VALUES ($1, $2)").bind(client).bind("a");
            assert_eq!(insert.execute(&mut connection).await.unwrap().rows_affected(), 1);
        }
        let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM t WHERE client = $1").bind(client);
        count.fetch_one(&mut connection).await.unwrap()
    });
    assert_eq!(futures::future::join_all(clients).await, [10; 32]);
    assert!(lake.metrics().groups < lake.metrics().commits, "{:?}", lake.metrics());
}

/// Sends messages, and returns the kinds of the replies up to the one that says the server is ready, with any error's code.
async fn exchange(socket: &mut TcpStream, messages: &[(&str, &[u8])]) -> String {
    for (kind, body) in messages {
        socket.write_all(&[kind.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body].concat()).await.unwrap();
    }
    let mut replies = String::new();
    while !replies.ends_with('Z') {
        replies.push(socket.read_u8().await.unwrap().into());
        let mut body = vec![0; socket.read_u32().await.unwrap() as usize - 4];
        socket.read_exact(&mut body).await.unwrap();
        if replies.ends_with('E') {
            let code = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"C")).unwrap();
            replies += &format!("({})", str::from_utf8(code).unwrap());
        }
    }
    replies
}

#[tokio::test]
async fn a_portal_is_read_in_steps_and_a_bad_message_is_survived() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (s VARCHAR)").await;
    let socket = &mut TcpStream::connect(serve(&lake).await).await.unwrap();
    exchange(socket, &[("", b"\0\x03\0\0user\0rowlake\0\0")]).await;

    let (bind, two_rows, sync) = (("B", &[0; 8][..]), ("E", &b"\0\0\0\0\x02"[..]), ("S", &[][..]));
    assert_eq!(exchange(socket, &[("P", b"\0FROM range(3)\0\0\0"), bind, two_rows, two_rows, sync]).await, "12DDsDCZ");
    assert_eq!(exchange(socket, &[two_rows, bind, sync]).await, "E(34000)Z");
    assert_eq!(exchange(socket, &[("B", b"\0"), sync]).await, "E(08P01)Z");
    assert_eq!(exchange(socket, &[("Q", b"INSERT INTO t VALUES ('\xff')\0")]).await, "E(22021)Z");
    assert_eq!(exchange(socket, &[("Q", b"INSERT INTO t VALUES ('a')\0, ('b')\0")]).await, "E(08P01)Z");
    assert_eq!(exchange(socket, &[("Q", b" \0")]).await, "IZ");
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "0");

    assert_eq!(exchange(socket, &[("P", b"\0FROM t\0\0\0"), ("D", b"S\0"), sync]).await, "1tTZ");
    lake.run("ALTER TABLE t RENAME s TO other").await;
    assert_eq!(exchange(socket, &[bind, two_rows, sync]).await, "2E(0A000)Z");
}
