//! Reading tables. DataFusion asks a [`provider`] for rows, which plans a [`scan`] of the files that pruning leaves.
//! Key lookups and the change feed are scans of chosen rows.

pub mod feed;
pub mod keys;
pub mod provider;
pub mod scan;
