//! A cluster's shared secret. Each process derives the same key and certificate from it, and accepts only peers that
//! have that key, so there are no certificates to hand out.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use ring::pbkdf2;
use tokio::net::{TcpListener, TcpStream};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig};

use crate::common::tls::{self, TlsListener};
use crate::error::{Error, ErrorKind, Result, bail};

const NAME: &str = "rowlake-cluster";
/// Whoever reaches a node learns the public key, and can try secrets against it at leisure.
const LEAST_BYTES: usize = 16;
const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(49_999);
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410).
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// As it was given.
#[derive(Clone, Default)]
pub struct Secret(pub Option<Arc<str>>);

/// Both in PEM.
#[derive(Clone)]
pub struct Credentials {
    certificate: Arc<str>,
    key: Arc<str>,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}

impl Secret {
    /// For an `address` that is not on loopback.
    pub fn require(&self, address: &str) -> Result<()> {
        if self.0.is_none() {
            bail!(Invalid, "{address} is not on loopback, so the cluster needs a secret");
        }
        Ok(())
    }

    pub async fn credentials(&self) -> Result<Option<Credentials>> {
        let Some(secret) = self.0.clone() else { return Ok(None) };
        if secret.len() < LEAST_BYTES {
            bail!(Invalid, "a cluster's secret must have at least {LEAST_BYTES} characters");
        }
        let derive = move || {
            let mut seed = [0; 32];
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, NAME.as_bytes(), secret.as_bytes(), &mut seed);
            let key = KeyPair::try_from([&KEY_PREFIX[..], &seed].concat())?;
            let certificate = CertificateParams::new([NAME.to_owned()])?.self_signed(&key)?;
            Ok::<_, rcgen::Error>(Some(Credentials {
                certificate: certificate.pem().into(),
                key: key.serialize_pem().into(),
            }))
        };
        tokio::task::spawn_blocking(derive).await?.map_err(|cause| Error::wrap(ErrorKind::Internal, cause))
    }
}

impl Credentials {
    fn both(&self) -> (Identity, Certificate) {
        (Identity::from_pem(&*self.certificate, &*self.key), Certificate::from_pem(&*self.certificate))
    }

    pub fn for_server(&self) -> ServerTlsConfig {
        let (identity, peers) = self.both();
        ServerTlsConfig::new().identity(identity).client_ca_root(peers)
    }

    /// The same host and port, by TLS.
    pub fn secured(&self, plain: &Endpoint) -> Result<Endpoint, tonic::transport::Error> {
        let ((identity, peers), place) = (self.both(), plain.uri().authority().map_or("", |place| place.as_str()));
        let config = ClientTlsConfig::new().identity(identity).ca_certificate(peers).domain_name(NAME);
        Endpoint::from_shared(format!("https://{place}"))?.http2_adaptive_window(true).tls_config(config)
    }

    /// Passes each peer that has the key on to a server without TLS. The future never ends.
    pub fn relay(&self, socket: TcpListener, inner: std::net::SocketAddr) -> Result<impl Future<Output = ()> + use<>> {
        let mut peers =
            TlsListener::new(socket, tls::acceptor(self.certificate.as_bytes(), self.key.as_bytes(), "h2", true)?);
        Ok(async move {
            loop {
                let (mut peer, _) = peers.next().await;
                tokio::spawn(async move {
                    let mut server = TcpStream::connect(inner).await?;
                    server.set_nodelay(true)?;
                    tokio::io::copy_bidirectional(&mut peer, &mut server).await
                });
            }
        })
    }
}
