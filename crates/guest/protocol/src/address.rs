//! The IPv4 address that a guest configures on its interface.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::{GUEST_ADDRESS, PREFIX_LENGTH};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    #[serde(rename = "own")]
    pub ip: Ipv4Addr,
    pub prefix: u8,
}

impl Address {
    pub const FIXED: Self = Self {
        ip: GUEST_ADDRESS,
        prefix: PREFIX_LENGTH,
    };
    /// The prefix of the kernel parameter that passes an address other than [`Self::FIXED`].
    const KERNEL_OPTION_PREFIX: &str = "brood.address=";

    /// Shortens `prefix` until `ip` is a valid host address and the subnet can also hold a gateway.
    pub fn with_host_subnet(ip: Ipv4Addr, prefix: u8) -> Self {
        let is_host = |address: &Self| {
            let host_mask = !address.netmask();
            ![Ipv4Addr::UNSPECIFIED, host_mask].contains(&(ip & host_mask))
        };
        (1..=prefix.min(30))
            .rev()
            .map(|prefix| Self { ip, prefix })
            .find(is_host)
            .unwrap_or(Self { ip, prefix: 1 })
    }

    pub fn netmask(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(!u32::MAX.unbounded_shr(self.prefix.into()))
    }

    /// Returns the first host address in the subnet other than `ip`. The pod's network namespace answers ARP
    /// for it, even if another host has that address.
    pub fn gateway(self) -> Ipv4Addr {
        let first = (self.ip & self.netmask()).to_bits() + 1;
        Ipv4Addr::from_bits(first + u32::from(first == self.ip.to_bits()))
    }

    pub fn from_kernel_options(options: &str) -> Option<Self> {
        let (ip, prefix) = options
            .split_whitespace()
            .find_map(|arg| arg.strip_prefix(Self::KERNEL_OPTION_PREFIX))?
            .split_once('/')?;
        Some(Self {
            ip: ip.parse().ok()?,
            prefix: prefix.parse().ok()?,
        })
    }

    pub fn to_kernel_option(self) -> String {
        format!("{}{}/{}", Self::KERNEL_OPTION_PREFIX, self.ip, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn fixed_address_has_the_fixed_gateway() {
        assert_eq!(Address::FIXED.gateway(), crate::GATEWAY_ADDRESS);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_pod_address_is_a_host_in_the_gateway_subnet(
            third_octet: u8,
            last in prop_oneof![0..3u8, 254..=255u8],
            prefix in 8..=32u8,
        ) {
            let address = Address::with_host_subnet([10, 1, third_octet, last].into(), prefix);
            let gateway = address.gateway();
            let mask = address.netmask();
            prop_assert_ne!(gateway, address.ip);
            prop_assert_eq!(gateway & mask, address.ip & mask);
            prop_assert!(
                [gateway, address.ip].iter().all(|host| *host & mask != *host && *host | !mask != *host)
            );
            prop_assert_eq!(
                Address::from_kernel_options(&format!("quiet {}\n", address.to_kernel_option())),
                Some(address)
            );
        }
    }
}
