//! The keys of `[limits]`, and their units.

use crate::error::{Diagnostic, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit {
    /// In milliseconds.
    Timeout,
    /// In bytes.
    Memory,
    Processes,
    /// In bytes.
    FileSize,
    /// In bytes.
    Output,
}

/// Units with their sizes. An amount is shown in the first unit that divides it evenly.
type Units = &'static [(&'static str, u64)];

const TIMES: Units = &[
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
    ("min", 60_000),
    ("sec", 1000),
];

const SIZES: Units = &[
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("B", 1),
    ("G", 1 << 30),
    ("M", 1 << 20),
    ("K", 1 << 10),
];

impl Limit {
    /// Every limit, in the order of the reference.
    pub const ALL: &[Self] = &[Self::Timeout, Self::Memory, Self::Processes, Self::FileSize, Self::Output];

    pub fn name(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::Processes => "processes",
            Self::FileSize => "file_size",
            Self::Output => "output",
        }
    }

    /// An amount of this limit as a policy would spell it.
    pub fn show(self, amount: u64) -> String {
        let unit = self.units().iter().find(|(_, size)| amount.is_multiple_of(*size));
        unit.map_or_else(|| amount.to_string(), |(name, size)| format!("{}{name}", amount / size))
    }

    pub(crate) fn parse(self, text: &str) -> Result<u64, Diagnostic> {
        let example = match self {
            Self::Timeout => "a time with its unit, such as \"90s\", \"10m\" or \"1h30m\"",
            Self::Processes => "a whole number, such as 1024",
            _ => "a size, such as \"512MiB\" or \"8GiB\"",
        };
        let plain = text.parse().ok().filter(|_| self != Self::Timeout);
        // The upper bound keeps sums and conversions to the kernel's signed types in range.
        plain.or_else(|| self.sum(text)).filter(|amount| (1..1 << 53).contains(amount)).ok_or_else(|| {
            let help = format!("write {example}, above zero; leave the key out for no limit");
            invalid(format!("`{text}` is not a value for `{}`", self.name()), help)
        })
    }

    /// Adds up numbers that each have a unit.
    fn sum(self, mut text: &str) -> Option<u64> {
        let mut total = 0.0;
        while !text.is_empty() {
            let (number, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
            let (unit, rest) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
            let (_, size) = self.units().iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
            total += number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)? * *size as f64;
            text = rest;
        }
        Some(total.round() as u64)
    }

    fn units(self) -> Units {
        match self {
            Self::Timeout => TIMES,
            Self::Processes => &[],
            _ => SIZES,
        }
    }
}
