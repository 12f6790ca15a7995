//! A private certificate authority for the folder, and a listener that speaks TLS.

use std::io;
use std::net::{IpAddr, SocketAddr};

use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{Ssl, SslAcceptor, SslMethod};
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAlternativeName,
    SubjectKeyIdentifier,
};
use openssl::x509::{X509, X509Builder, X509NameBuilder};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_openssl::SslStream;

use crate::error::Error;
use crate::folder::{CA_FILE, Folder};

const CA_KEY_FILE: &str = "ca.key";

/// The acceptor, and the PEM of the authority to trust. The authority stays the same across restarts;
/// the server's certificate is issued anew, since the address can change.
pub(crate) fn acceptor(folder: &Folder, address: IpAddr) -> Result<(SslAcceptor, Vec<u8>), Error> {
    let (ca, ca_key) = match (folder.read(CA_FILE)?, folder.read(CA_KEY_FILE)?) {
        (Some(ca), Some(key)) => (X509::from_pem(&ca)?, PKey::private_key_from_pem(&key)?),
        _ => {
            let (ca, key) = authority()?;
            folder.write(CA_KEY_FILE, &key.private_key_to_pem_pkcs8()?)?;
            folder.write(CA_FILE, &ca.to_pem()?)?;
            (ca, key)
        }
    };
    let (mut server, key) = unsigned("localhost", 365)?;
    server.set_issuer_name(ca.subject_name())?;
    let context = server.x509v3_context(Some(&ca), None);
    let mut names = SubjectAlternativeName::new();
    let names = names.dns("localhost").ip("127.0.0.1").ip("::1").ip(&address.to_string()).build(&context)?;
    let issuer = AuthorityKeyIdentifier::new().keyid(true).build(&context)?;
    for extension in [names, issuer, ExtendedKeyUsage::new().server_auth().build()?] {
        server.append_extension(extension)?;
    }
    server.sign(&ca_key, MessageDigest::sha256())?;

    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    acceptor.set_certificate(&server.build())?;
    acceptor.set_private_key(&key)?;
    Ok((acceptor.build(), ca.to_pem()?))
}

fn authority() -> Result<(X509, PKey<Private>), ErrorStack> {
    let (mut ca, key) = unsigned("snowsink emulator CA", 36500)?;
    ca.append_extension(BasicConstraints::new().critical().ca().build()?)?;
    ca.append_extension(KeyUsage::new().critical().key_cert_sign().build()?)?;
    ca.append_extension(SubjectKeyIdentifier::new().build(&ca.x509v3_context(None, None))?)?;
    ca.sign(&key, MessageDigest::sha256())?;
    Ok((ca.build(), key))
}

/// A certificate for a new key, with itself as issuer.
fn unsigned(common_name: &str, days: u32) -> Result<(X509Builder, PKey<Private>), ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let mut name = X509NameBuilder::new()?;
    name.append_entry_by_nid(Nid::COMMONNAME, common_name)?;
    let name = name.build();
    let mut serial = BigNum::new()?;
    serial.rand(127, MsbOption::ONE, false)?;
    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(&*serial.to_asn1_integer()?)?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(&name)?;
    builder.set_pubkey(&key)?;
    builder.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(days)?)?;
    Ok((builder, key))
}

/// Shakes hands in the background, so that a silent client holds up no other.
pub(crate) struct TlsListener {
    tcp: TcpListener,
    acceptor: SslAcceptor,
    handshakes: JoinSet<Option<(SslStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(tcp: TcpListener, acceptor: SslAcceptor) -> Self {
        TlsListener { tcp, acceptor, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for TlsListener {
    type Io = SslStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (tcp, peer) = axum::serve::Listener::accept(&mut self.tcp) => {
                    let ssl = Ssl::new(self.acceptor.context());
                    self.handshakes.spawn(async move {
                        tcp.set_nodelay(true).ok()?;
                        let mut stream = SslStream::new(ssl.ok()?, tcp).ok()?;
                        std::pin::Pin::new(&mut stream).accept().await.ok()?;
                        Some((stream, peer))
                    });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(accepted)) = done {
                        return accepted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
