//! Which servers are trusted over TLS: those that the machine's authorities vouch for, and those of bundles that the
//! user names.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::{Error, Result};
use crate::options::variable;

type Verdict<T> = std::result::Result<T, rustls::Error>;

/// Returns the settings for TLS. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the machine's authorities, and bundles add
/// to them.
pub(crate) fn settings(bundle: Option<&Path>) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    // These are meant for other programs too, so one that is missing must not stop plain HTTP.
    let general = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().filter_map(variable);
    certificates.extend(general.flat_map(CertificateDer::pem_file_iter).flatten().flatten());
    if let Some(path) = bundle {
        let unreadable = |error| {
            Error::usage(
                format!("cannot read the authorities in {path:?} ({error})"),
                "correct AWS_CA_BUNDLE or ca_bundle",
            )
        };
        certificates.extend(CertificateDer::pem_file_iter(path).map_err(unreadable)?.flatten());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let verifier = Verifier { roots, certificates, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::usage(error.to_string(), "report this"))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// rustls's own checks, but a server may also show a trusted authority's very certificate, as curl and Python allow.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let parsed = ParsedCertificate::try_from(own)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // That fault is looked for only once the dates have passed.
            Err(error)
                if format!("{error:?}").contains("CaUsedAsEndEntity") && self.certificates.contains(own) => {}
            other => other?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
