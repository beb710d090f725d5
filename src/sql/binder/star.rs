//! `*`, and what it leaves out or replaces.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, IdentWithAlias, ObjectName, RenameSelectItem, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::Scope;
use super::relation::{Named, Visibility};
use super::scope::typer;
use crate::engine::functions::Op;
use crate::error::{Result, bail, error, sqlstate};

fn path(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

/// The fields of a struct as columns. `None` for any other value.
pub(super) fn fields(value: &datafusion::logical_expr::Expr) -> Result<Option<Vec<Named>>> {
    let (DataType::Struct(fields), None) = (typer().ty(value)?, typer().leaf(value)?) else { return Ok(None) };
    Ok(Some(
        fields
            .iter()
            .enumerate()
            .map(|(index, field)| Named::new(field.name(), Op::Field(index).call(vec![value.clone()])))
            .collect(),
    ))
}

impl Scope<'_> {
    pub(super) async fn star(&self, item: &SelectItem, columns: &[Named]) -> Result<Vec<Named>> {
        let (mut shown, options): (Vec<Named>, _) = match item {
            SelectItem::Wildcard(_) if columns.is_empty() => bail!(Invalid, "* needs a table with columns in FROM"),
            SelectItem::Wildcard(options) => {
                (columns.iter().filter(|column| column.visibility == Visibility::Shown).cloned().collect(), options)
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                (self.all_of(&path(name), columns).await?, options)
            }
            _ => bail!(Unsupported, "the item {item} is not supported"),
        };
        let WildcardAdditionalOptions {
            opt_ilike: None,
            opt_rename,
            opt_alias: None,
            opt_exclude,
            opt_except,
            opt_replace,
            ..
        } = options
        else {
            bail!(Unsupported, "ILIKE and AS are not supported after *");
        };
        let excluded = match opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        let excepted =
            opt_except.iter().flat_map(|names| [&names.first_element].into_iter().chain(&names.additional_elements));
        let missing =
            |name: &Ident| error!(Invalid, "column {} is not among those of *", name.value).coded(sqlstate::NO_COLUMN);
        for name in excluded.iter().map(path).chain(excepted.map(|name| vec![name.clone()])) {
            let (before, Some((own, table))) = (shown.len(), name.split_last()) else { continue };
            shown.retain(|column| !(column.is_named(&own.value) && (table.is_empty() || column.is_of(table))));
            (shown.len() < before).then_some(()).ok_or_else(|| missing(own))?;
        }
        for replacement in opt_replace.iter().flat_map(|replace| &replace.items) {
            let (name, value) = (&replacement.column_name, self.expr(&replacement.expr).await?);
            let column = shown.iter_mut().find(|column| column.is_named(&name.value)).ok_or_else(|| missing(name))?;
            *column = Named::new(&column.name, value);
        }
        let renamed = match opt_rename {
            Some(RenameSelectItem::Single(one)) => std::slice::from_ref(one),
            Some(RenameSelectItem::Multiple(several)) => several,
            None => &[],
        };
        let old = if renamed.is_empty() { Vec::new() } else { shown.clone() };
        for IdentWithAlias { ident, alias } in renamed {
            let index = old.iter().position(|column| column.is_named(&ident.value)).ok_or_else(|| missing(ident))?;
            shown[index] = Named::new(&alias.value, old[index].value.clone());
        }
        Ok(shown)
    }

    /// The columns of a table, or the fields of a struct.
    async fn all_of(&self, name: &[Ident], columns: &[Named]) -> Result<Vec<Named>> {
        let own = columns.iter().filter(|column| column.visibility != Visibility::Hidden && column.is_of(name));
        let own: Vec<_> = own.map(|column| Named { visibility: Visibility::Shown, ..column.clone() }).collect();
        if !own.is_empty() {
            return Ok(own);
        }
        let fields = self.name(name).await.ok().map(|value| fields(&value)).transpose()?.flatten();
        fields.ok_or_else(|| {
            error!(Invalid, "{} is neither a table of FROM nor a struct", ObjectName::from(name.to_vec()))
        })
    }
}
