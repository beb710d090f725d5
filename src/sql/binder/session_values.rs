//! The functions whose value is a part of the session's state.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::common::metadata::FieldMetadata;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast;

use super::{Scope, typer};
use crate::engine::optimizer::typing::zone;
use crate::engine::sequences::PendingSequences;
use crate::error::{Result, bail, error};
use crate::format::ids::SnapshotId;
use crate::format::names::{self, fold};
use crate::format::zones::Zone;
use crate::sql::CATALOG;
use crate::sql::parser::grammar::{SESSION_SETTINGS, TIME_ZONE};
use crate::sql::statements::sequences::{self, Drawn};

/// What a session's statements can ask about it.
#[derive(Default)]
pub struct SessionValues {
    /// `None` for UTC.
    pub zone: Option<Zone>,
    /// The setting that fixes the session to a snapshot, and its value.
    pub fixed_by: Option<(&'static str, String)>,
    /// Literals, by folded name.
    pub variables: HashMap<String, Expr>,
    /// Rows that came with the running statement, by the folded names under which it reads them.
    pub tables: HashMap<String, Arc<dyn TableProvider>>,
    pub last_commit: Option<SnapshotId>,
    pub drawn: Drawn,
    pub sequences: PendingSequences,
}

impl SessionValues {
    /// One of [`SESSION_SETTINGS`], unless it is not set.
    pub fn setting(&self, name: &str) -> Option<String> {
        match name {
            TIME_ZONE => Some(self.zone.unwrap_or(Zone::UTC).to_string()),
            _ => self.fixed_by.clone().filter(|(own, _)| *own == name).map(|(_, value)| value),
        }
    }
}

impl Scope<'_> {
    /// For a function that the library declares with `= session`.
    pub(super) async fn session_value(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let (context, mut given) = (self.context, Vec::new());
        for argument in arguments {
            let value = self.evaluate(argument).await?;
            given.push(value.try_as_str().flatten().map(str::to_owned));
        }
        let given = Vec::from_iter(given.iter().map(Option::as_deref));
        let text = |text: Option<String>| lit(ScalarValue::Utf8View(text));
        Ok(match (name, &given[..], context.session) {
            ("current_setting", [Some(setting)], _) if fold(setting) == TIME_ZONE => zone::name(),
            ("current_database" | "current_catalog", [], _) => text(Some(CATALOG.to_owned())),
            (.., None) => bail!(
                Unsupported,
                "{name} needs a session, and so is not supported in a default, a sort key, a CHECK or a host's context"
            ),
            ("current_schema" | "nextval" | "currval", ..) if !context.within.is_empty() => {
                bail!(Unsupported, "{name} is not supported in a view")
            }
            ("current_schema", [], _) => text(Some(context.schema.to_owned())),
            ("current_setting", [Some(setting)], Some(session)) => text(self.setting(session, &fold(setting))?),
            ("getvariable", [variable], Some(session)) => {
                let found = variable.and_then(|variable| session.variables.get(&fold(variable)));
                found.cloned().unwrap_or(lit(ScalarValue::Null))
            }
            ("nextval" | "currval", [Some(sequence)], Some(session)) => {
                Box::pin(sequences::call(context, name, sequence, session)).await?
            }
            _ => bail!(Invalid, "{name} is not supported with these arguments; a name is given as constant text"),
        })
    }

    fn setting(&self, session: &SessionValues, name: &str) -> Result<Option<String>> {
        if SESSION_SETTINGS.contains(&name) {
            return Ok(session.setting(name));
        }
        let mut all = self.context.session_state.config_options().entries().into_iter();
        all.find(|entry| entry.key == name)
            .map(|entry| entry.value)
            .ok_or_else(|| error!(NotFound, "there is no setting {name}{}", names::suggestion(name, SESSION_SETTINGS)))
    }

    /// The value of an expression that names no column, as a literal of the same type.
    pub async fn as_literal(&self, expr: &ast::Expr) -> Result<Expr> {
        let expr = self.expr(expr).await?;
        let marks = Some(FieldMetadata::from(typer().field(&expr)?.metadata())).filter(|marks| !marks.is_empty());
        Ok(Expr::Literal(self.evaluate(expr).await?, marks))
    }

    /// The value of an expression that names no column, as a column of some type is to be given it.
    pub async fn constant_for(&self, expr: &ast::Expr, to: &crate::format::column::ColumnType) -> Result<ScalarValue> {
        self.evaluate(typer().assigned(self.expr(expr).await?, to)?).await
    }
}
