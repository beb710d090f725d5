//! What stands for `cluster` in a build without that feature.

use std::path::Path;

use crate::{Lake, Session};

use crate::command::Result;
use crate::command::args::Role;

const LACKING: &str = "this build has no cluster; build it with the feature cluster";

pub async fn connect(_: &str, _: Option<&Path>) -> Result<Cluster> {
    Err(LACKING.into())
}

pub async fn run(_: &Role, _: Option<&Path>, _: Option<usize>) -> Result<()> {
    Err(LACKING.into())
}

/// There never is one.
pub enum Cluster {}

impl Cluster {
    pub fn session(&self, _: &Lake) -> Session {
        match *self {}
    }

    pub async fn close(self) {}
}
