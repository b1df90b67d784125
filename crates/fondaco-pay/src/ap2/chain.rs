//! A chain of SD-JWTs, each signed by the key that the one before it names.

use fondaco_identity::PublicKey;
use serde_json::Value;

use super::{
    Refusal,
    disclosure::{Disclosed, disclose},
    jwt::{Hash, Jwt, MAX_SIZE},
};
use crate::fingerprint;

const MAX_HOPS: usize = 8;

/// The `typ` of a hop that hands the mandate on.
pub(super) const MIDDLE: &str = "kb+sd-jwt+kb";
/// The `typ` of a hop that closes it.
pub(super) const LAST: &str = "kb+sd-jwt";

/// One token of a chain.
pub(super) struct Hop<'a> {
    jwt: &'a str,
    /// The JWT and its disclosures, as `sd_hash` covers them.
    pub(super) presented: &'a str,
    pub(super) hash: Hash,
    /// Names it by its signer and what they signed. The signature and the disclosures are the holder's to vary.
    pub(super) id: String,
    /// The claims around the mandate.
    pub(super) claims: Value,
    pub(super) mandate: Value,
    pub(super) withholds: bool,
}

/// Whose chain is being read.
#[derive(Clone, Copy)]
pub(super) enum Root<'a> {
    /// A stranger's, which one of these must have signed.
    Trusted(&'a [PublicKey]),
    /// The holder's own, whose first signature is not checked.
    Own,
}

/// Checks the signatures, the disclosures and the links. There is at least one hop.
pub(super) fn read<'a>(chain: &'a str, root: Root) -> Result<Vec<Hop<'a>>, Refusal> {
    if chain.len() > MAX_SIZE || chain.matches("~~").count() >= MAX_HOPS {
        return Err(Refusal::malformed("the chain is too long"));
    }
    let mut hops = Vec::new();
    let mut rest = chain;
    // Each token ends in a `~`, and another one joins it to the next.
    while let Some(at) = rest.find("~~") {
        hops.push(Hop::read(&rest[..=at], hops.last(), root)?);
        rest = &rest[at + 2..];
    }
    hops.push(Hop::read(rest, hops.last(), root)?);
    Ok(hops)
}

impl<'a> Hop<'a> {
    fn read(presented: &'a str, previous: Option<&Hop>, root: Root) -> Result<Self, Refusal> {
        let parts = presented.strip_suffix('~').ok_or_else(|| Refusal::malformed("it does not end as an SD-JWT does"));
        let mut parts = parts?.split('~');
        let jwt = Jwt::parse(parts.next().unwrap_or_default())?;
        let signer = match (previous, root) {
            (Some(previous), _) => previous.check_next(&jwt)?.to_string(),
            (None, Root::Trusted(keys)) => jwt.signer(keys)?.to_string(),
            (None, Root::Own) => String::new(),
        };
        let hash = Hash::named_in(&jwt.payload)?;
        let Disclosed { mut claims, withholds } = disclose(jwt.payload, &parts.collect::<Vec<_>>(), hash)?;
        let mandate = match claims.get_mut("delegate_payload").and_then(Value::as_array_mut).map(Vec::as_mut_slice) {
            Some([mandate]) if mandate.is_object() => mandate.take(),
            _ => return Err(Refusal::malformed("a token must show exactly one mandate")),
        };
        // AP2's SDK also reads these with a hyphen.
        let typ = jwt.header["typ"].as_str().unwrap_or_default().replacen("kb-", "kb+", 1);
        let fits = match previous {
            Some(_) => typ == if mandate.get("cnf").is_some() { MIDDLE } else { LAST },
            None => !typ.starts_with("kb+"),
        };
        if !fits {
            return Err(Refusal::malformed("a token's typ does not fit its place in the chain"));
        }
        Ok(Self { jwt: jwt.text, presented, hash, id: fingerprint(&[&signer, jwt.signed]), claims, mandate, withholds })
    }

    /// The key that may sign the next hop.
    pub(super) fn holder(&self) -> Result<PublicKey, Refusal> {
        PublicKey::from_jwk(&self.mandate["cnf"]["jwk"]).map_err(|_| Refusal::malformed("the mandate names no key"))
    }

    /// Checks that `next` follows this hop, and gives its signer.
    fn check_next(&self, next: &Jwt) -> Result<PublicKey, Refusal> {
        let holder = self.holder()?;
        if !next.is_signed_by(&holder) {
            return Err(Refusal::altered("a token is not signed by the key that the mandate names"));
        }
        let (named, covered) = match (next.payload.get("sd_hash"), next.payload.get("issuer_jwt_hash")) {
            (Some(named), None) => (named, self.presented),
            (None, Some(named)) => (named, self.jwt),
            _ => return Err(Refusal::malformed("a token needs one of sd_hash and issuer_jwt_hash")),
        };
        if *named != self.hash.of(covered) {
            return Err(Refusal::altered("a token is bound to another mandate than the one before it"));
        }
        if next.payload.get("iat").is_none() {
            return Err(Refusal::malformed("a token has no iat"));
        }
        Ok(holder)
    }

    /// Checks that it is a mandate of this kind.
    pub(super) fn check_kind(&self, vct: &str) -> Result<(), Refusal> {
        if self.mandate["vct"] == vct { Ok(()) } else { Err(Refusal::malformed(&format!("expected a {vct}"))) }
    }

    /// Checks that nothing is hidden that might bind the holder.
    pub(super) fn check_whole(&self) -> Result<(), Refusal> {
        if self.withholds { Err(Refusal::withheld("a constraint or a claim is withheld")) } else { Ok(()) }
    }

    /// Those of an open mandate.
    pub(super) fn constraints(&self) -> Result<&[Value], Refusal> {
        let constraints = self.mandate["constraints"].as_array().map(Vec::as_slice);
        constraints.ok_or_else(|| Refusal::malformed("an open mandate has no constraints"))
    }
}
