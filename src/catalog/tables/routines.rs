//! Views and macros.

use std::collections::HashMap;

use super::VISIBLE;
use super::damage::Damage;
use super::definitions::Schemas;
use crate::catalog::batch::row;
use crate::catalog::rows::{Row, grouped};
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{MacroId, SnapshotId};
use crate::format::names::{TableName, quote};
use crate::format::options::parse_names;
use crate::format::routines::{Macro, MacroKind, Overload, Parameter, SqlView};

/// Stands for the type of a parameter that has none, and of a default that it does not have.
const UNKNOWN: &str = "unknown";

impl CatalogConnection {
    /// Without their tags.
    pub(super) async fn views(
        &mut self,
        at: SnapshotId,
        schemas: &Schemas,
        damage: &mut Damage,
    ) -> Result<Vec<SqlView>> {
        let columns =
            "view_id, CAST(view_uuid AS VARCHAR) AS view_uuid, schema_id, view_name, dialect, sql, column_aliases";
        let rows = self.select_at(columns, ("ducklake_view", ""), at, "").await?;
        let view = |row: Row<'_>| {
            let Some(schema) = schemas.get(&row.get(2)?) else { return Ok(None) };
            let text = |index| row.get::<Option<String>>(index).map(Option::unwrap_or_default);
            Ok(Some(SqlView {
                id: row.get(0)?,
                uuid: row.get(1)?,
                schema_id: schema.id,
                name: TableName::new(&schema.name, row.get::<String>(3)?),
                dialect: text(4)?,
                sql: row.get(5)?,
                aliases: parse_names(&text(6)?).unwrap_or_default(),
                tags: Default::default(),
            }))
        };
        Ok(damage.sift(&rows, view).into_iter().flatten().collect())
    }

    pub(super) async fn macros(
        &mut self,
        at: SnapshotId,
        schemas: &Schemas,
        damage: &mut Damage,
    ) -> Result<Vec<Macro>> {
        let listed = self.select_at("macro_id, schema_id, macro_name", ("ducklake_macro", ""), at, "").await?;
        if listed.first().is_none() {
            return Ok(Vec::new());
        }
        let of_visible =
            format!("WHERE macro_id IN (SELECT macro_id FROM {}.ducklake_macro WHERE {VISIBLE})", self.schema());
        let columns =
            "macro_id, impl_id, parameter_name, parameter_type, default_value, default_value_type, column_id, 1";
        let rows = self
            .select(columns, "ducklake_macro_parameters", &format!("{of_visible} ORDER BY column_id"), &[at.into()])
            .await?;
        let mut parameters: HashMap<(MacroId, i64), _> = grouped(damage.sift(&rows, |row| {
            row.counter(6)?;
            let ty = |index| row.get::<Option<String>>(index).map(|ty| ty.filter(|ty| ty != UNKNOWN));
            let default = row.get::<Option<String>>(4)?.zip(ty(5)?);
            Ok(((row.get(0)?, row.counter(1)?), Parameter { name: row.get(2)?, ty: ty(3)?, default }))
        }));
        let columns = "macro_id, impl_id, dialect, sql, type, 1";
        let rows = self
            .select(columns, "ducklake_macro_impl", &format!("{of_visible} ORDER BY impl_id"), &[at.into()])
            .await?;
        let mut overloads: HashMap<MacroId, _> = grouped(damage.sift(&rows, |row| {
            let parameters = parameters.remove(&(row.get(0)?, row.counter(1)?)).unwrap_or_default();
            let kind =
                if row.get::<String>(4)? == MacroKind::Table.name() { MacroKind::Table } else { MacroKind::Scalar };
            Ok((row.get(0)?, (kind, Overload { dialect: row.get(2)?, sql: row.get(3)?, parameters })))
        }));
        let routine = |row: Row<'_>| {
            let (id, Some(schema)) = (row.get(0)?, schemas.get(&row.get(1)?)) else { return Ok(None) };
            let (kinds, overloads): (Vec<_>, _) = overloads.remove(&id).unwrap_or_default().into_iter().unzip();
            let (name, kind) = (
                TableName::new(&schema.name, row.get::<String>(2)?),
                kinds.first().copied().unwrap_or(MacroKind::Scalar),
            );
            Ok(Some(Macro { id, schema_id: schema.id, name, kind, overloads }))
        };
        Ok(damage.sift(&listed, routine).into_iter().flatten().collect())
    }
}

impl Batch {
    pub(super) fn add_view(&mut self, view: &SqlView, at: SnapshotId) {
        self.push(row!(Insert "ducklake_view" {
            Set view_id: BigInt = view.id,
            Set view_uuid: Uuid = view.uuid,
            Set begin_snapshot: BigInt = at,
            Set schema_id: BigInt = view.schema_id,
            Set view_name: Text = &view.name.table,
            Set dialect: Text = &view.dialect,
            Set sql: Text = &view.sql,
            Set column_aliases: Text = view.aliases.iter().map(|alias| quote(alias)).collect::<Vec<_>>().join(","),
        }));
    }

    pub(super) fn end_view(&mut self, view: &SqlView, at: SnapshotId) {
        self.push(row!(UpdateLive "ducklake_view" { Equal view_id: BigInt = view.id, Set end_snapshot: BigInt = at }));
    }

    pub(super) fn add_macro(&mut self, routine: &Macro, at: SnapshotId) {
        self.push(row!(Insert "ducklake_macro" {
            Set schema_id: BigInt = routine.schema_id,
            Set macro_id: BigInt = routine.id,
            Set macro_name: Text = &routine.name.table,
            Set begin_snapshot: BigInt = at,
        }));
        for (number, overload) in (0i64..).zip(&routine.overloads) {
            self.push(row!(Insert "ducklake_macro_impl" {
                Set macro_id: BigInt = routine.id,
                Set impl_id: BigInt = number,
                Set dialect: Text = &overload.dialect,
                Set sql: Text = &overload.sql,
                Set type: Text = routine.kind.name(),
            }));
            for (position, parameter) in (0i64..).zip(&overload.parameters) {
                let (default, default_type) =
                    parameter.default.as_ref().map_or(("NULL", UNKNOWN), |(text, ty)| (text, ty));
                self.push(row!(Insert "ducklake_macro_parameters" {
                    Set macro_id: BigInt = routine.id,
                    Set impl_id: BigInt = number,
                    Set column_id: BigInt = position,
                    Set parameter_name: Text = &parameter.name,
                    Set parameter_type: Text = parameter.ty.as_deref().unwrap_or(UNKNOWN),
                    Set default_value: Text = default,
                    Set default_value_type: Text = default_type,
                }));
            }
        }
    }
}
