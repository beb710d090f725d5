//! Staying up inside a service: bounded memory, backlogs and waits, sharing PostgreSQL, and failures that can be seen.

mod backlog;
mod growth;
mod health;
#[cfg(feature = "cli")]
mod storage;
#[cfg(feature = "postgres")]
mod tenancy;
mod waits;
mod work;
