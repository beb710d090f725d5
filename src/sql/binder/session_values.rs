//! The functions whose value is a part of the session's state.

use datafusion::logical_expr::Expr;

use super::Scope;
use crate::engine::optimizer::typing::{quoted, zone};
use crate::error::{Result, bail};

impl Scope<'_> {
    /// For a function that the library declares with `= session`.
    pub(super) async fn session_value(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        match (name, &arguments[..]) {
            ("current_setting", [setting])
                if quoted(setting).is_some_and(|name| name.eq_ignore_ascii_case("timezone")) =>
            {
                Ok(zone::name())
            }
            _ => bail!(Unsupported, "{name} is not supported with these arguments"),
        }
    }
}
