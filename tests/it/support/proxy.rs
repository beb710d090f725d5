//! A loopback relay to the test's PostgreSQL server that counts round trips and can lose messages.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use rowlake::Lake;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Place;

/// What happens to the next request, which is its connection's last.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    LoseRequest,
    LoseReply,
    /// Lose the reply, and refuse every request from then on.
    GoDown,
    /// Lose the reply, and keep both ends open for ever.
    FallSilent,
}

#[derive(Default)]
pub struct Proxy {
    round_trips: AtomicUsize,
    /// With the number of requests to let through first.
    pub fault: Mutex<Option<(Fault, usize)>>,
    pub down: AtomicBool,
}

impl Proxy {
    pub async fn lake(place: &Place) -> (Lake, Arc<Self>) {
        let (builder, proxy) = Self::builder(place).await;
        (builder.open().await.unwrap(), proxy)
    }

    pub async fn builder(place: &Place) -> (rowlake::LakeBuilder, Arc<Self>) {
        let mut url = url::Url::parse(&place.catalog).unwrap();
        let server = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.query_pairs_mut().append_pair("sslmode", "disable");
        let proxy = Arc::new(Self::default());
        let relay = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay.clone().relay(client, server.clone()));
            }
        });
        (Lake::builder(url.as_str()).with_data_path(place.data_path()), proxy)
    }

    /// The round trips since the last call.
    pub fn round_trips(&self) -> usize {
        self.round_trips.swap(0, SeqCst)
    }

    fn next_fault(&self) -> Option<Fault> {
        let mut planned = self.fault.lock();
        let (_, skip) = planned.as_mut()?;
        if *skip > 0 {
            *skip -= 1;
            return None;
        }
        planned.take().map(|(fault, _)| fault)
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream, server: String) -> std::io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut request, mut reply, mut awaiting_reply) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
        // A lease is renewed in the background, at moments of its own.
        let length = client.peek(&mut request).await?;
        if String::from_utf8_lossy(&request[..length]).contains("rowlake lease") {
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
        loop {
            tokio::select! {
                length = client.read(&mut request) => {
                    let (length, is_new) = (length?, !std::mem::replace(&mut awaiting_reply, true));
                    let fault = if is_new && length > 0 { self.next_fault() } else { None };
                    if length == 0 || self.down.load(SeqCst) || fault == Some(Fault::LoseRequest) {
                        return Ok(());
                    }
                    self.round_trips.fetch_add(is_new.into(), SeqCst);
                    server.write_all(&request[..length]).await?;
                    if fault == Some(Fault::FallSilent) {
                        std::future::pending::<()>().await;
                    }
                    if let Some(fault) = fault {
                        self.down.store(fault == Fault::GoDown, SeqCst);
                        return server.read(&mut reply).await.map(drop);
                    }
                }
                length = server.read(&mut reply) => {
                    awaiting_reply = false;
                    match length? {
                        0 => return Ok(()),
                        length => client.write_all(&reply[..length]).await?,
                    }
                }
            }
        }
    }
}
