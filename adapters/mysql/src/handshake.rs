//! Stands between the driver and the server during a login. It starts TLS, and decides how the
//! password itself may travel. The driver answers every other challenge.
//!
//! The driver takes its own socket for a safe one, and gives the password to whoever asks there. So
//! no such request may reach it unchecked, and it hears nothing more of a server that has refused it.
//!
//! <https://dev.mysql.com/doc/dev/mysql-server/latest/page_protocol_connection_phase.html>

use std::io;

use aws_lc_rs::rsa::{OAEP_SHA1_MGF1SHA1, OaepPublicEncryptingKey, PublicEncryptingKey};
use dblock_core::adapter::{Fault, FaultKind};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{ServerName, SubjectPublicKeyInfoDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::fault::of_io;
use crate::target::{Place, ServerKey, Target};
use crate::tls::Mode;

const OK: u8 = 0x00;
const MORE_DATA: u8 = 0x01;
const SWITCH_PLUGIN: u8 = 0xfe;
const ERROR: u8 = 0xff;

/// `caching_sha2_password` has the account in its cache, or needs the password itself.
const CACHED: u8 = 3;
const NOT_CACHED: u8 = 4;

/// `CLIENT_SSL`, in the second byte of the capabilities.
const TLS_BIT: u8 = 0x08;
/// A request for TLS is the start of the login that follows it.
const TLS_REQUEST_BYTES: usize = 32;
const NONCE_BYTES: usize = 20;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

/// One side of the login. Each numbers its own packets.
struct Side<S> {
    stream: S,
    sequence: u8,
}

impl<S: Io> Side<S> {
    async fn read(&mut self) -> Result<Vec<u8>, Fault> {
        let mut header = [0; 4];
        self.stream.read_exact(&mut header).await.map_err(of_io)?;
        let [a, b, c, sequence] = header;
        // No packet of a login is so long, but another protocol's first bytes can read so.
        if c != 0 {
            return Err(not_mysql());
        }
        let mut payload = vec![0; u16::from_le_bytes([a, b]).into()];
        self.stream.read_exact(&mut payload).await.map_err(of_io)?;
        self.sequence = sequence.wrapping_add(1);
        Ok(payload)
    }

    async fn write(&mut self, payload: &[u8]) -> Result<(), Fault> {
        let [a, b, c, ..] = payload.len().to_le_bytes();
        let packet = [&[a, b, c, self.sequence], payload].concat();
        self.sequence = self.sequence.wrapping_add(1);
        self.stream.write_all(&packet).await.map_err(of_io)?;
        self.stream.flush().await.map_err(of_io)
    }
}

/// Returns once the server has accepted or refused the login. Also says whether it is encrypted.
pub(crate) async fn pass(
    driver: &mut Stream,
    server: Stream,
    target: &Target,
    password: &str,
) -> Result<(Stream, bool), Fault> {
    let mut driver = Side { stream: driver, sequence: 0 };
    let mut server = Side { stream: server, sequence: 0 };
    let greeting = server.read().await?;
    driver.write(&greeting).await?;
    if greeting.first() == Some(&ERROR) {
        return Ok(refused());
    }
    let (offers_tls, nonce) = read_greeting(&greeting).ok_or_else(not_mysql)?;
    let mut login = driver.read().await?;
    let is_encrypted = offers_tls && target.tls.mode > Mode::Disabled;
    if is_encrypted {
        let request = login.first_chunk_mut::<TLS_REQUEST_BYTES>().ok_or_else(not_mysql)?;
        request[1] |= TLS_BIT;
        server.write(request).await?;
        server.stream = encrypt(server.stream, target).await?;
    } else if target.tls.mode > Mode::Preferred {
        let help = "turn TLS on in the server, or ask for less";
        return Err(lasting("the server offers no TLS").with_remedy(help));
    }
    server.write(&login).await?;
    Exchange { driver, server, target, password, nonce, is_encrypted }.run().await
}

/// A stream that has ended, in place of the server's.
fn refused() -> (Stream, bool) {
    (Box::new(tokio::io::empty()), false)
}

/// Whether the server offers TLS, and its challenge.
fn read_greeting(greeting: &[u8]) -> Option<(bool, Vec<u8>)> {
    let after_version = greeting.iter().position(|&byte| byte == 0)? + 1;
    let fields = greeting.get(after_version..)?;
    let nonce = [fields.get(4..12)?, fields.get(31..43).unwrap_or_default()].concat();
    Some((fields.get(14)? & TLS_BIT != 0, nonce))
}

async fn encrypt(stream: Stream, target: &Target) -> Result<Stream, Fault> {
    let host = match &target.place {
        Place::Tcp(host, _) => host.clone(),
        Place::Socket(_) => "localhost".to_owned(),
    };
    let name = ServerName::try_from(host)
        .map_err(|error| of_io(io::Error::other(error)).with_kind(FaultKind::Incompatible))?;
    Ok(Box::new(target.tls.connector.connect(name, stream).await.map_err(of_io)?))
}

struct Exchange<'a> {
    driver: Side<&'a mut Stream>,
    server: Side<Stream>,
    target: &'a Target,
    password: &'a str,
    nonce: Vec<u8>,
    is_encrypted: bool,
}

impl Exchange<'_> {
    async fn run(mut self) -> Result<(Stream, bool), Fault> {
        let mut packet = self.server.read().await?;
        loop {
            packet = match packet.as_slice() {
                [OK, ..] => {
                    self.driver.write(&packet).await?;
                    return Ok((self.server.stream, self.is_encrypted));
                }
                [ERROR, ..] => return self.driver.write(&packet).await.map(|()| refused()),
                [SWITCH_PLUGIN, request @ ..] => {
                    let mut parts = request.splitn(2, |&byte| byte == 0);
                    let plugin = String::from_utf8_lossy(parts.next().unwrap_or_default());
                    self.nonce = parts.next().unwrap_or_default().to_vec();
                    if plugin == "sha256_password" {
                        self.send_password(1).await?
                    } else {
                        self.check_plugin(&plugin)?;
                        self.ask_driver(&packet).await?
                    }
                }
                // The driver takes a plain OK as well.
                [MORE_DATA, CACHED, ..] => self.server.read().await?,
                [MORE_DATA, NOT_CACHED, ..] if matches!(self.target.place, Place::Tcp(..)) => {
                    self.send_password(2).await?
                }
                _ => self.ask_driver(&packet).await?,
            };
        }
    }

    fn check_plugin(&self, plugin: &str) -> Result<(), Fault> {
        match plugin {
            "mysql_clear_password" if !self.target.allows_cleartext => {
                let problem = "the server asks for the password in clear text, and is not verified";
                let help = "set ssl-mode=VERIFY_IDENTITY, or accept the risk with allowCleartextPasswords=true";
                Err(Fault::new(FaultKind::Denied, problem).with_remedy(help))
            }
            "parsec" if self.password.is_empty() => {
                Err(Fault::new(FaultKind::Denied, "the server asks for a password"))
            }
            "mysql_native_password"
            | "caching_sha2_password"
            | "client_ed25519"
            | "parsec"
            | "mysql_clear_password" => Ok(()),
            _ => {
                let plugin = if plugin.is_empty() { "mysql_old_password" } else { plugin };
                let problem =
                    format!("the account needs the login plugin {plugin:.64?}, which dblock lacks");
                let help = "use an account with caching_sha2_password, mysql_native_password or ed25519; \
                            for PAM on MariaDB, set pam_use_cleartext_plugin";
                Err(Fault::new(FaultKind::Unsupported, problem).with_remedy(help))
            }
        }
    }

    /// Gives the server's answer to the driver's.
    async fn ask_driver(&mut self, challenge: &[u8]) -> Result<Vec<u8>, Fault> {
        self.driver.write(challenge).await?;
        let answer = self.driver.read().await?;
        self.ask_server(&answer).await
    }

    async fn ask_server(&mut self, payload: &[u8]) -> Result<Vec<u8>, Fault> {
        self.server.write(payload).await?;
        self.server.read().await
    }

    /// Inside TLS, or else under the server's RSA key, which the byte `key_request` asks for.
    async fn send_password(&mut self, key_request: u8) -> Result<Vec<u8>, Fault> {
        let mut secret = [self.password.as_bytes(), &[0]].concat();
        if self.is_encrypted || self.password.is_empty() {
            return self.ask_server(&secret).await;
        }
        let key = match &self.target.server_key {
            ServerKey::Known(key) => key.clone(),
            ServerKey::OnTrust => {
                let answer = self.ask_server(&[key_request]).await?;
                let [MORE_DATA, key @ ..] = answer.as_slice() else { return Ok(answer) };
                key.to_vec()
            }
            ServerKey::NotOnTrust => {
                let problem = "the server asks for the password without TLS, and its RSA key may not be asked for";
                let help = "connect with TLS, or set serverRSAPublicKeyFile or allowPublicKeyRetrieval=true";
                return Err(Fault::new(FaultKind::Denied, problem).with_remedy(help));
            }
        };
        for (byte, mask) in secret.iter_mut().zip(self.nonce.iter().take(NONCE_BYTES).cycle()) {
            *byte ^= mask;
        }
        let sealed = seal(&secret, &key).ok_or_else(|| {
            let problem =
                "the server's RSA key cannot carry this password, which may be too long for it";
            Fault::new(FaultKind::Denied, problem).with_remedy("connect with TLS")
        })?;
        self.ask_server(&sealed).await
    }
}

fn seal(secret: &[u8], pem: &[u8]) -> Option<Vec<u8>> {
    let key =
        PublicEncryptingKey::from_der(&SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?).ok()?;
    let key = OaepPublicEncryptingKey::new(key).ok()?;
    let mut buffer = vec![0; key.ciphertext_size()];
    Some(key.encrypt(&OAEP_SHA1_MGF1SHA1, secret, &mut buffer, None).ok()?.to_vec())
}

fn not_mysql() -> Fault {
    lasting("what answers there does not speak MySQL's protocol").with_remedy("check the port")
}

fn lasting(problem: &str) -> Fault {
    Fault::new(FaultKind::Incompatible, problem)
}
