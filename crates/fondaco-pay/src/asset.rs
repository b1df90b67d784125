//! Networks, and the tokens on them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A network's name in x402 version 1, its CAIP-2 id, and the address and EIP-712 name of its USDC.
type Known = (&'static str, &'static str, Option<(&'static str, &'static str)>);

const NETWORKS: &[Known] = &[
    ("ethereum", "eip155:1", Some(("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48", "USD Coin"))),
    ("sepolia", "eip155:11155111", None),
    ("base", "eip155:8453", Some(("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin"))),
    ("base-sepolia", "eip155:84532", Some(("0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC"))),
    ("arbitrum", "eip155:42161", Some(("0xaf88d065e77c8cC2239327C5EDb3A432268e5831", "USD Coin"))),
    ("arbitrum-sepolia", "eip155:421614", Some(("0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d", "USD Coin"))),
    ("polygon", "eip155:137", Some(("0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359", "USD Coin"))),
    ("polygon-amoy", "eip155:80002", None),
    ("avalanche", "eip155:43114", Some(("0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E", "USD Coin"))),
    ("avalanche-fuji", "eip155:43113", None),
    ("celo", "eip155:42220", Some(("0xcebA9300f2b948710d2653dD7B07f33A8B32118C", "USDC"))),
    ("sei", "eip155:1329", Some(("0xe15fC38F6D8c56aF07bbCBe3BAf5708A2Bf42392", "USDC"))),
    ("monad", "eip155:143", Some(("0x754704Bc059F8C67012fEd69BC8A327a5aafb603", "USDC"))),
    ("solana", "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp", Some(("EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt1v", ""))),
    (
        "solana-devnet",
        "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1",
        Some(("4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU", "")),
    ),
];

/// Those of the names above that no version 1 buyer knows. One of them in an offer makes it drop the whole offer.
const NEWER_THAN_V1: [&str; 6] = ["ethereum", "sepolia", "arbitrum", "arbitrum-sepolia", "celo", "monad"];

/// A chain, by its CAIP-2 id. It can be written by its name too, such as `base-sepolia`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(String);

impl Network {
    /// Those that have names.
    pub fn known() -> impl Iterator<Item = Self> {
        NETWORKS.iter().map(|known| Self(known.1.into()))
    }

    /// The CAIP-2 id.
    pub fn id(&self) -> &str {
        &self.0
    }

    /// The name, or else the id.
    pub fn name(&self) -> &str {
        self.row().map_or(&self.0, |known| known.0)
    }

    /// Whether version 1 buyers know it by its name.
    pub fn is_in_v1(&self) -> bool {
        self.row().is_some_and(|known| !NEWER_THAN_V1.contains(&known.0))
    }

    /// Its chain id, if it is an EVM network.
    pub fn chain_id(&self) -> Option<u64> {
        self.0.strip_prefix("eip155:")?.parse().ok()
    }

    /// Its USDC, if that is built in.
    pub fn usdc(&self) -> Option<Asset> {
        let (address, name) = self.row()?.2?;
        let version = if name.is_empty() { "" } else { "2" };
        let [address, symbol, name, version] = [address, "USDC", name, version].map(String::from);
        Some(Asset { address, symbol, decimals: 6, name, version, dollar: true })
    }

    fn row(&self) -> Option<&'static Known> {
        NETWORKS.iter().find(|known| known.1 == self.0)
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = NETWORKS.iter().find(|known| known.0.eq_ignore_ascii_case(text)).map_or(text, |known| known.1);
        let is_id = |(family, chain): (&str, &str)| {
            (3..=8).contains(&family.len())
                && family.bytes().all(|byte| matches!(byte, b'-' | b'a'..=b'z' | b'0'..=b'9'))
                && (1..=32).contains(&chain.len())
                && chain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                && (family != "eip155" || chain.parse::<u64>().is_ok_and(|number| number.to_string() == chain))
        };
        if id.split_once(':').is_some_and(is_id) {
            return Ok(Self(id.into()));
        }
        let names = Vec::from_iter(NETWORKS.iter().map(|known| known.0)).join(", ");
        Err(format!("expected a CAIP-2 id such as eip155:8453, or one of: {names}"))
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with address, symbol and decimals")]
pub struct Asset {
    /// Its contract, or its mint.
    pub address: String,
    /// What prices call it.
    pub symbol: String,
    /// How many of an amount's digits are after the point. At most 18.
    pub decimals: u8,
    /// On EVM, the name in its EIP-712 domain.
    #[serde(default)]
    pub name: String,
    /// On EVM, the version in that domain.
    #[serde(default)]
    pub version: String,
    /// Whether one of it is worth a dollar, so that prices in `$` apply.
    #[serde(default)]
    pub dollar: bool,
}
