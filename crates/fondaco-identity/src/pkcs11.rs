//! Keys that never leave a hardware token.

use std::sync::Arc;

use async_trait::async_trait;
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error as Fault, RvError},
    mechanism::{
        Mechanism,
        eddsa::{EddsaParams, EddsaSignatureScheme},
    },
    object::{Attribute, AttributeType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    types::AuthPin,
};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{Algorithm, Error, PublicKey, Result, Signer, Token};

pub(crate) struct HardwareKey {
    public: PublicKey,
    device: Arc<Device>,
}

struct Device {
    library: Pkcs11,
    token: Token,
    pin: AuthPin,
    /// The private key's handle too. After a failure it is opened anew, since the device may have restarted.
    session: Mutex<Option<(Session, ObjectHandle)>>,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Pkcs11(code, function) => Self(format!("the token answered {code:?} to {function:?}")),
            other => Self(other.to_string()),
        }
    }
}

/// What another user of the same library in this process has already done is no fault.
fn unless_done(outcome: Result<(), Fault>, already: RvError) -> Result<()> {
    match outcome {
        Err(Fault::Pkcs11(code, _)) if code == already => Ok(()),
        other => Ok(other?),
    }
}

impl HardwareKey {
    pub(crate) fn open(algorithm: Algorithm, token: &Token, pin: String, may_generate: bool) -> Result<Self> {
        let library = Pkcs11::new(&token.module)?;
        let initialized = library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK));
        unless_done(initialized, RvError::CryptokiAlreadyInitialized)?;
        let device = Device { library, token: token.clone(), pin: pin.into(), session: Mutex::new(None) };
        let session = device.log_in(may_generate)?;
        if may_generate && device.find(&session, ObjectClass::PRIVATE_KEY).is_err() {
            device.generate(&session, algorithm)?;
        }
        let attributes =
            session.get_attributes(device.find(&session, ObjectClass::PUBLIC_KEY)?, &[AttributeType::EcPoint])?;
        let [Attribute::EcPoint(point)] = &attributes[..] else { return Err("the key is not on a curve".into()) };
        // Most tokens put two bytes of DER before the point.
        let length = if algorithm == Algorithm::Ed25519 { 32 } else { 65 };
        let public = PublicKey::new(algorithm, &point[point.len().saturating_sub(length)..])?;
        let private = device.find(&session, ObjectClass::PRIVATE_KEY)?;
        *device.session.lock() = Some((session, private));
        if !public.verifies(b"a test", &device.sign(algorithm, b"a test")?) {
            return Err("the token's private key does not go with its public key of the same label".into());
        }
        Ok(Self { public, device: Arc::new(device) })
    }
}

impl Device {
    fn log_in(&self, to_write: bool) -> Result<Session> {
        let Self { library, token, .. } = self;
        let is_ours = |slot: &_| library.get_token_info(*slot).is_ok_and(|info| info.label() == token.token);
        let slot = library.get_slots_with_token()?.into_iter().find(is_ours);
        let slot = slot.ok_or_else(|| Error(format!("there is no token {:?}", token.token)))?;
        let session = if to_write { library.open_rw_session(slot) } else { library.open_ro_session(slot) }?;
        unless_done(session.login(UserType::User, Some(&self.pin)), RvError::UserAlreadyLoggedIn)?;
        Ok(session)
    }

    fn label(&self) -> Attribute {
        Attribute::Label(self.token.label.as_bytes().into())
    }

    fn find(&self, session: &Session, class: ObjectClass) -> Result<ObjectHandle> {
        let found = session.find_objects(&[Attribute::Class(class), self.label()])?.pop();
        found.ok_or_else(|| Error(format!("the token has no key {:?}", self.token.label)))
    }

    fn generate(&self, session: &Session, algorithm: Algorithm) -> Result<()> {
        // Each curve's object identifier, in DER.
        let (mechanism, curve): (_, &[u8]) = match algorithm {
            Algorithm::Ed25519 => (Mechanism::EccEdwardsKeyPairGen, b"\x06\x03\x2b\x65\x70"),
            Algorithm::P256 => (Mechanism::EccKeyPairGen, b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"),
            Algorithm::Secp256k1 => (Mechanism::EccKeyPairGen, b"\x06\x05\x2b\x81\x04\x00\x0a"),
        };
        let public = [Attribute::Token(true), self.label(), Attribute::Verify(true), Attribute::EcParams(curve.into())];
        let sealed = [Attribute::Private(true), Attribute::Sensitive(true), Attribute::Extractable(false)];
        let private = [[Attribute::Token(true), self.label(), Attribute::Sign(true)], sealed].concat();
        Ok(session.generate_key_pair(&mechanism, &public, &private).map(drop)?)
    }

    fn sign(&self, algorithm: Algorithm, message: &[u8]) -> Result<[u8; 64]> {
        let mut kept = self.session.lock();
        let (session, key) = match kept.take() {
            Some(open) => open,
            None => self.log_in(false).and_then(|it| self.find(&it, ObjectClass::PRIVATE_KEY).map(|key| (it, key)))?,
        };
        let signature = match algorithm {
            Algorithm::Ed25519 => {
                session.sign(&Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)), key, message)
            }
            _ => session.sign(&Mechanism::Ecdsa, key, &Sha256::digest(message)),
        }?;
        *kept = Some((session, key));
        signature.try_into().or(Err("the token's signature is not of 64 bytes".into()))
    }
}

#[async_trait]
impl Signer for HardwareKey {
    fn public_key(&self) -> &PublicKey {
        &self.public
    }

    async fn sign(&self, message: &[u8]) -> Result<[u8; 64]> {
        let (device, algorithm, message) = (self.device.clone(), self.public.algorithm(), message.to_vec());
        let signed = tokio::task::spawn_blocking(move || device.sign(algorithm, &message)).await;
        signed.or(Err("the token's library failed"))?
    }
}
