//! Amounts as people write them. No float is ever involved.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, Serializer};

/// A number of whole tokens, exact to 18 decimals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Money(u128);

impl Money {
    /// The most decimals that an asset may have.
    pub const DECIMALS: u8 = 18;

    /// The worth of `amount` atomic units, if it can be held.
    pub fn of_atomic(amount: u128, decimals: u8) -> Option<Self> {
        amount.checked_mul(Self::unit(decimals)?).map(Self)
    }

    /// In atomic units, unless it is finer than they are.
    pub fn to_atomic(self, decimals: u8) -> Option<u128> {
        Self::unit(decimals).filter(|unit| self.0.is_multiple_of(*unit)).map(|unit| self.0 / unit)
    }

    /// In atomic units, rounded up.
    pub fn to_atomic_or_above(self, decimals: u8) -> u128 {
        self.0.div_ceil(Self::unit(decimals).unwrap_or(1))
    }

    /// In atomic units, rounded down.
    pub fn to_atomic_or_below(self, decimals: u8) -> u128 {
        self.0 / Self::unit(decimals).unwrap_or(1)
    }

    /// One of so many equal shares, rounded down to a millionth.
    #[must_use]
    pub fn share(self, among: usize) -> Self {
        Self::of_atomic(self.to_atomic_or_below(6) / among.max(1) as u128, 6).unwrap_or_default()
    }

    /// The product, or the most that can be held.
    #[must_use]
    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// The sum, or the most that can be held.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference, or nothing.
    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    fn unit(decimals: u8) -> Option<u128> {
        Some(10_u128.pow(Self::DECIMALS.checked_sub(decimals)?.into()))
    }
}

impl FromStr for Money {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().strip_prefix('$').unwrap_or(text.trim());
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if [whole, fraction] == ["", ""] || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return Err(format!("{text:?} is not an amount such as \"$0.05\", with no sign, comma, exponent or unit"));
        }
        let (fraction, width) = (fraction.trim_end_matches('0'), usize::from(Self::DECIMALS));
        if fraction.len() > width {
            return Err(format!("{text:?} has more than {width} decimals"));
        }
        format!("{whole}{fraction:0<width$}").parse().map(Self).map_err(|_| format!("{text:?} is too large"))
    }
}

impl TryFrom<String> for Money {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Serialize for Money {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = usize::from(Self::DECIMALS);
        let mut digits = self.0.to_string();
        digits.insert_str(0, &"0".repeat((width + 1).saturating_sub(digits.len())));
        digits.insert(digits.len() - width, '.');
        f.pad(&digits[..digits.trim_end_matches('0').len().max(digits.len() - width + 2)])
    }
}

/// What something costs: `$0.05` in any asset that is worth a dollar, or `0.002 WETH` in the assets of that symbol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Price {
    /// How much.
    pub amount: Money,
    /// Of what. `None` for dollars.
    pub symbol: Option<String>,
}

impl FromStr for Price {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (amount, symbol) = match Vec::from_iter(text.split_whitespace())[..] {
            [amount] if amount.starts_with('$') => (amount.parse()?, None),
            [amount, symbol] if !amount.starts_with('$') => (amount.parse()?, Some(symbol.into())),
            _ => return Err(format!("{text:?} is not a price such as \"$0.05\" or \"0.05 USDC\"")),
        };
        if amount == Money::default() { Err("a price must be above zero".into()) } else { Ok(Self { amount, symbol }) }
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.symbol {
            Some(symbol) => write!(f, "{} {symbol}", self.amount),
            None => write!(f, "${}", self.amount),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_keep_every_digit_or_are_refused() {
        let atomic = |text: &str, decimals| text.parse::<Price>().ok()?.amount.to_atomic(decimals);
        assert_eq!(atomic("$4.02", 6), Some(4_020_000));
        assert_eq!(atomic(" $.5000000000000000000000 ", 1), Some(5));
        assert_eq!(atomic("123456789.123456789012345678 WETH", 18), Some(123_456_789_123_456_789_012_345_678));
        for wrong in ["$-1", "-$1", "$+1", "$0", "$", "$.", "0.05", "$1,50", "$1e3", "$0.0000001", "$1 USDC", "$1.2.3"]
        {
            assert_eq!(atomic(wrong, 6), None, "{wrong}");
        }
        assert!(format!("${}", "9".repeat(21)).parse::<Price>().unwrap_err().contains("too large"));
        for text in ["$0.05", "$12.00", "$0.000001", "1.50 EURC", "0.000000000000000001 WETH"] {
            assert_eq!(text.parse::<Price>().unwrap().to_string(), text);
        }
    }
}
