//! TLS from certificate files.

use std::{fmt::Display, fs, path::Path, sync::Arc};

use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

pub(crate) fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let chain = read::<CertificateDer>(certificate, "certificate")?;
    let private = read::<PrivateKeyDer>(key, "private key without a passphrase")?.remove(0);
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .map_err(|error| format!("{} with {}: {error}", certificate.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// At least one.
fn read<T: PemObject>(file: &Path, wanted: &str) -> Result<Vec<T>, String> {
    let fault = |cause: &dyn Display| format!("{}: {cause}", file.display());
    let pem = fondaco_protocol::tidy_pem(&fs::read(file).map_err(|error| fault(&error))?);
    let found: Vec<_> = T::pem_slice_iter(&pem).collect::<Result<_, _>>().map_err(|error| fault(&error))?;
    if found.is_empty() { Err(fault(&format_args!("expected a {wanted}, as PEM text in UTF-8"))) } else { Ok(found) }
}
