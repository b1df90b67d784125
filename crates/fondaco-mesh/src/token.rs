//! The compact JWS that envelopes and reports both are.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fondaco_identity::{PublicKey, Signer};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Fault;

const LONGEST: usize = 16_384;

#[derive(Serialize, Deserialize)]
struct Header {
    alg: String,
    #[serde(default)]
    typ: String,
}

pub(crate) struct Token {
    /// What the signature is over.
    pub(crate) signed: String,
    algorithm: String,
    signature: Vec<u8>,
}

pub(crate) async fn sign(kind: &str, claims: &impl Serialize, signer: &dyn Signer) -> fondaco_identity::Result<String> {
    fn encoded(value: &impl Serialize) -> String {
        URL_SAFE_NO_PAD.encode(serde_json::to_vec(value).expect("the model is JSON"))
    }
    let header = Header { alg: signer.public_key().algorithm().jose_name().into(), typ: kind.into() };
    let signed = format!("{}.{}", encoded(&header), encoded(claims));
    let signature = signer.sign(signed.as_bytes()).await?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

impl Token {
    pub(crate) fn read<Claims: DeserializeOwned>(text: &str, kind: &str) -> Result<(Self, Claims), Fault> {
        fn decoded<T: DeserializeOwned>(part: &str) -> Result<T, Fault> {
            let bytes = URL_SAFE_NO_PAD.decode(part).map_err(|_| Fault::Malformed("it is not base64url".into()))?;
            serde_json::from_slice(&bytes).map_err(|error| Fault::Malformed(error.to_string()))
        }
        if text.len() > LONGEST {
            return Err(Fault::TooLarge);
        }
        let parts =
            text.rsplit_once('.').and_then(|(signed, signature)| Some((signed, signed.split_once('.')?, signature)));
        let (signed, (header, claims), signature) = parts.ok_or(Fault::Malformed("it is not a compact JWS".into()))?;
        let Header { alg: algorithm, typ } = decoded(header)?;
        if typ != kind {
            return Err(Fault::WrongType);
        }
        let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| Fault::BadSignature)?;
        if (algorithm == "none") != signature.is_empty() {
            return Err(Fault::BadSignature);
        }
        Ok((Self { signed: signed.into(), algorithm, signature }, decoded(claims)?))
    }

    pub(crate) fn is_signed(&self) -> bool {
        !self.signature.is_empty()
    }

    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.algorithm().jose_name() == self.algorithm && key.verifies(self.signed.as_bytes(), &self.signature)
    }
}
