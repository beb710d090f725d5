//! A cluster with a shared secret. Its executors listen on a second loopback address, so that the relay is in use.

use rowlake::ErrorKind;
use rowlake::cluster::{Cluster, Executor, Scheduler};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Nodes, lake_of_files, local_nodes};
use crate::support::{Place, Sql, assert_error};

const SECRET: &str = "a long and random secret";
const QUERY: &str = "SELECT k, count(DISTINCT name) FROM t GROUP BY k ORDER BY k";

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn only_those_with_the_secret_are_heard() {
    let scheduler = Scheduler::default().with_secret(SECRET).start().await.unwrap();
    let (address, place) = (scheduler.address().to_string(), Place::sqlite());
    let cluster = Cluster::connect_with_secret(&address, SECRET).await.unwrap();
    let mut nodes = Nodes { cluster, scheduler, executors: Vec::new() };
    let control = std::net::TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap();
    let executor = Executor::default().with_threads(1).with_secret(SECRET);
    let relayed = nodes.add(executor.clone().with_address("127.0.0.2:0").with_control_port(control.port())).await;
    nodes.add(executor).await;
    let (lake, _) = lake_of_files(&place).await;
    assert_eq!(nodes.session(&lake).await.run(QUERY).await, lake.run(QUERY).await);
    assert!(relayed.files_read() > 0);

    let wrong = "another long and random secret";
    assert_error(
        Cluster::connect_with_secret(&address, wrong).await,
        ErrorKind::Unavailable,
        "whose secret may be another",
    );
    assert_error(Executor::default().with_secret(wrong).start(&address).await, ErrorKind::Unavailable, "secret");
    assert!(Executor::default().start(&address).await.is_err());
    for port in [nodes.scheduler.address(), nodes.executors[0].0.address(), control] {
        let (mut plain, mut reply) = (tokio::net::TcpStream::connect(port).await.unwrap(), Vec::new());
        plain.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
        plain.read_to_end(&mut reply).await.ok();
        // That is the kind of record in which TLS refuses.
        assert!(reply.first().is_none_or(|kind| *kind == 21), "{port} answered {reply:?}");
    }
}

#[tokio::test]
async fn a_public_address_needs_a_secret_that_is_long_enough() {
    assert_error(Scheduler::default().with_address("0.0.0.0:0").start().await, ErrorKind::Invalid, "needs a secret");
    let scheduler = Scheduler::default().start().await.unwrap();
    let executor = Executor::default().with_address("0.0.0.0:0").start(&scheduler.address().to_string()).await;
    assert_error(executor, ErrorKind::Invalid, "needs a secret");
    assert_error(Scheduler::default().with_secret("short").start().await, ErrorKind::Invalid, "16 characters");
    assert!(!format!("{:?}", Scheduler::default().with_secret(SECRET)).contains(SECRET));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_encrypted_lakes_rows_do_not_travel() {
    let (nodes, place) = (Nodes::start(1).await, Place::sqlite());
    let mut session = nodes.session(&place.builder().encrypted(true).open().await.unwrap()).await;
    assert_eq!(
        session.one("CREATE TABLE t AS FROM range(100); INSERT INTO t FROM t; SELECT sum(value) FROM t").await,
        "9900"
    );
    assert!(!local_nodes(&mut session, "FROM t").await.contains(&"ClusterExec".to_owned()));
    assert_eq!(nodes.stores().map(|store| store.files_read()).sum::<usize>(), 0);
}
