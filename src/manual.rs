//! The manual's pages, so that their Rust runs as doctests.

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[doc = include_str!("../docs/guides/deploy.md")]
struct Deploy;

#[doc = include_str!("../docs/guides/erase.md")]
struct Erase;

#[doc = include_str!("../docs/guides/follow.md")]
struct Follow;

#[doc = include_str!("../docs/keys.md")]
struct Keys;

#[doc = include_str!("../docs/materialized-views.md")]
struct MaterializedViews;

#[doc = include_str!("../docs/operations.md")]
struct Operations;

#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;
