//! HCL's functions for address ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::types::{count, integer, string};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::Value;

struct Network {
    first: u128,
    prefix: u32,
    bits: u32,
}

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let (true, [range, rest @ ..]) = (name.starts_with("cidr"), arguments) else { return Ok(None) };
    let range = string(range)?;
    let network =
        Network::parse(&range).ok_or_else(|| Diagnostic::new(format!("`{range}` is not an address range")))?;
    let result = match (name, rest) {
        ("cidrnetmask", []) => Some(network.address(!network.last_offset(network.prefix)).into()),
        ("cidrhost", [host]) => {
            let (host, last) = (integer(host)?, network.last_offset(network.prefix));
            let offset = u128::try_from(host).ok().or_else(|| last.checked_sub(u128::from(host.unsigned_abs()) - 1));
            offset.filter(|offset| *offset <= last).map(|offset| network.address(network.first + offset).into())
        }
        ("cidrsubnet", [more, index]) => {
            let (prefix, index) = (network.prefix + count(more)? as u32, u128::try_from(integer(index)?).ok());
            let offset = index.and_then(|index| index.checked_mul(network.last_offset(prefix).saturating_add(1)));
            offset.and_then(|offset| network.subnet(offset, prefix))
        }
        ("cidrsubnets", sizes) => {
            let (mut next, sizes) = (0_u128, sizes.iter().map(count).collect::<Result<Vec<_>>>()?);
            let subnet = |more: usize| {
                let prefix = network.prefix + more as u32;
                let size = network.last_offset(prefix).checked_add(1)?;
                let offset = next.checked_next_multiple_of(size)?;
                next = offset.saturating_add(size);
                network.subnet(offset, prefix)
            };
            sizes.into_iter().map(subnet).collect::<Option<Vec<_>>>().map(Value::from)
        }
        _ => return Ok(None),
    };
    result.map(Some).ok_or_else(|| Diagnostic::new(format!("that does not fit into {range}")))
}

impl Network {
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/')?;
        let (first, bits) = match address.parse().ok()? {
            IpAddr::V4(address) => (u128::from(address.to_bits()), 32),
            IpAddr::V6(address) => (address.to_bits(), 128),
        };
        let network = Self { first, prefix: prefix.parse().ok().filter(|prefix| *prefix <= bits)?, bits };
        Some(Self { first: first & !network.last_offset(network.prefix), ..network })
    }

    /// The offset of the last address in a range with this prefix.
    fn last_offset(&self, prefix: u32) -> u128 {
        u128::MAX.checked_shr(128 - self.bits + prefix).unwrap_or(0)
    }

    fn address(&self, number: u128) -> String {
        if self.bits == 32 {
            Ipv4Addr::from_bits(number as u32).to_string()
        } else {
            Ipv6Addr::from_bits(number).to_string()
        }
    }

    fn subnet(&self, offset: u128, prefix: u32) -> Option<Value> {
        let fits = prefix <= self.bits && offset <= self.last_offset(self.prefix);
        fits.then(|| format!("{}/{prefix}", self.address(self.first + offset)).into())
    }
}
