//! The versions of the format.

use crate::error::{Result, bail};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FormatVersion {
    V1_0,
    /// Read, and never written: no other writer of it is at hand to check ours against.
    V1_1,
}

impl FormatVersion {
    /// The `version` of every lake that is written.
    pub const WRITTEN: &str = "1.0";

    /// Reads the `version` row of `ducklake_metadata`.
    pub fn parse(stored: &str) -> Result<Self> {
        let advice = match stored {
            Self::WRITTEN => return Ok(Self::V1_0),
            "1.1" => return Ok(Self::V1_1),
            _ if stored.starts_with("0.") => "upgrade it by attaching it once in DuckDB 1.5 with AUTOMATIC_MIGRATION",
            _ if stored.starts_with("1.1-dev") => {
                "finish its upgrade by attaching it once in DuckDB 2.0 with AUTOMATIC_MIGRATION"
            }
            _ => "upgrade Rowlake, or have DuckDB copy it into a lake attached with DUCKLAKE_VERSION '1.0'",
        };
        bail!(Unsupported, "format version {stored} is not supported, only 1.0 and for reading 1.1; {advice}")
    }

    pub fn check_writable(self) -> Result<()> {
        if self != Self::V1_0 {
            bail!(
                Unsupported,
                "the lake has format version 1.1, which is read-only; to write, have DuckDB copy it into a lake attached with DUCKLAKE_VERSION '1.0'"
            );
        }
        Ok(())
    }

    /// What comes before the names of an inlined table's own columns.
    pub fn system_prefix(self) -> &'static str {
        match self {
            Self::V1_0 => "",
            Self::V1_1 => "_ducklake_",
        }
    }
}
