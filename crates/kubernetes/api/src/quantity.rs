//! Parses Kubernetes quantities into integers.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a size; use a quantity such as 512Mi, 10Gi or 500m")]
pub struct InvalidQuantity(String);

/// Parses `quantity` into whole units, rounding up as Kubernetes does.
pub fn parse_units(quantity: &Quantity) -> Result<u64, InvalidQuantity> {
    parse_scaled(quantity, 0)
}

/// Parses `quantity` into milli-units, rounding up.
pub fn parse_millis(quantity: &Quantity) -> Result<u64, InvalidQuantity> {
    parse_scaled(quantity, 3)
}

fn parse_scaled(Quantity(text): &Quantity, shift: i32) -> Result<u64, InvalidQuantity> {
    let parse = || {
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let digits = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(digits);
        let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
        let position = |units: &[&str]| i32::try_from(units.iter().position(|unit| *unit == suffix)?).ok();
        let (binary, decimal): (i32, i32) = match position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            Some(index) => (10 * (index + 1), 0),
            None => match position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
                Some(index) => (0, 3 * index - 9),
                None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
            },
        };
        let value = format!("{integer}{fraction}")
            .parse::<u128>()
            .ok()?
            .checked_mul(1 << binary)?;
        let exponent = decimal + shift - i32::try_from(fraction.len()).ok()?;
        let power = 10u128.checked_pow(exponent.unsigned_abs())?;
        if exponent < 0 {
            value.div_ceil(power)
        } else {
            value.checked_mul(power)?
        }
        .try_into()
        .ok()
    };
    parse().ok_or_else(|| InvalidQuantity(text.clone()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn make_quantity(text: &str) -> Quantity {
        Quantity(text.into())
    }

    #[test]
    fn parses_every_notation() {
        for (text, value) in [
            ("1.5Gi", 3 << 29),
            ("+2k", 2000),
            ("1e3", 1000),
            ("1E", 10u64.pow(18)),
            ("100m", 1),
            (".5Ki", 512),
        ] {
            assert_eq!(parse_units(&make_quantity(text)), Ok(value), "{text}");
        }
        assert_eq!(parse_millis(&make_quantity("0.25")), Ok(250));
        for text in ["", "Gi", "-1", "1GB", "1.2.3", "99Ei", "1e99"] {
            assert!(parse_units(&make_quantity(text)).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn equivalent_notations_parse_to_the_same_value(mebibytes: u32) {
            let bytes = u64::from(mebibytes) << 20;
            for text in [
                format!("{mebibytes}Mi"),
                format!("{}Ki", bytes >> 10),
                format!("{bytes}000m"),
                format!("{bytes}.0e0"),
            ] {
                prop_assert_eq!(parse_units(&make_quantity(&text)), Ok(bytes));
            }
        }
    }
}
