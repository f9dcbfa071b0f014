//! A TLS connector that notes whether it was used, which the driver does not say.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dblock_connection::Socket;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

#[derive(Clone)]
pub(crate) struct NotedTls<T = MakeRustlsConnect> {
    inner: T,
    used: Arc<AtomicBool>,
}

impl NotedTls {
    pub fn new(inner: MakeRustlsConnect) -> Self {
        Self { inner, used: Arc::default() }
    }

    pub fn was_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }
}

impl<T: MakeTlsConnect<Socket>> MakeTlsConnect<Socket> for NotedTls<T> {
    type Stream = T::Stream;
    type TlsConnect = NotedTls<T::TlsConnect>;
    type Error = T::Error;

    fn make_tls_connect(&mut self, domain: &str) -> Result<Self::TlsConnect, T::Error> {
        Ok(NotedTls { inner: self.inner.make_tls_connect(domain)?, used: self.used.clone() })
    }
}

impl<T: TlsConnect<Socket>> TlsConnect<Socket> for NotedTls<T> {
    type Stream = T::Stream;
    type Error = T::Error;
    type Future = T::Future;

    fn connect(self, stream: Socket) -> T::Future {
        self.used.store(true, Ordering::Relaxed);
        self.inner.connect(stream)
    }
}
