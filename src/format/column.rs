//! Columns, and the lists, structs and maps that they may be made of.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};

use super::ids::ColumnId;
use super::types::LeafType;
use super::value::Value;
use super::{names, text};
use crate::error::{Result, error};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Container {
    /// Has one child, `element`.
    List,
    Struct,
    /// Has the children `key` and `value`.
    Map,
}

impl Container {
    pub fn from_catalog(name: &str) -> Option<Self> {
        [Self::List, Self::Struct, Self::Map].into_iter().find(|known| known.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Struct => "struct",
            Self::Map => "map",
        }
    }

    pub fn can_have(self, children: usize) -> bool {
        match self {
            Self::List => children == 1,
            Self::Struct => children > 0,
            Self::Map => children == 2,
        }
    }

    /// The container that an Arrow type is, and its children.
    pub fn of_arrow(data_type: &DataType) -> Option<(Self, &[FieldRef])> {
        use DataType::*;
        match data_type {
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
                Some((Self::List, std::slice::from_ref(item)))
            }
            Struct(fields) => Some((Self::Struct, fields)),
            Map(entries, _) => Some((Self::Map, Self::of_arrow(entries.data_type())?.1)),
            _ => None,
        }
    }

    /// The Arrow type around these children. Lists and maps name theirs as DataFusion's functions do.
    pub fn arrow(self, children: Vec<Field>) -> DataType {
        match (self, &children[..]) {
            (Self::List, [element]) => DataType::List(Arc::new(element.clone().with_name("item"))),
            (Self::Map, [key, value]) => {
                let pair = vec![key.clone().with_name("key").with_nullable(false), value.clone().with_name("value")];
                DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
            }
            _ => DataType::Struct(children.into()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnType {
    Leaf(LeafType),
    Nested(Container, Vec<Column>),
    /// The stored name of a type that the format did not have when this was written.
    Unknown(String),
}

impl From<LeafType> for ColumnType {
    fn from(leaf: LeafType) -> Self {
        Self::Leaf(leaf)
    }
}

impl ColumnType {
    /// A container whose children are still to be [numbered](Column::number). Only a struct's have names of their own.
    pub fn nested(container: Container, children: impl IntoIterator<Item = (String, ColumnType)>) -> Self {
        let child = |(index, (name, ty)): (usize, (String, ColumnType))| {
            let name = match (container, index) {
                (Container::Struct, _) => name.as_str(),
                (Container::List, _) => "element",
                (Container::Map, 0) => "key",
                (Container::Map, _) => "value",
            };
            Column::new(ColumnId(0), name, ty)
        };
        Self::Nested(container, children.into_iter().enumerate().map(child).collect())
    }

    pub fn list(element: impl Into<Self>) -> Self {
        Self::nested(Container::List, [(String::new(), element.into())])
    }

    /// The type that a column made from an Arrow field gets.
    pub fn from_field(field: &Field) -> Option<Self> {
        if let Some(leaf) = LeafType::from_field(field) {
            return Some(leaf.into());
        }
        let (container, children) = Container::of_arrow(field.data_type())?;
        let children = children.iter().map(|child| Some((child.name().clone(), Self::from_field(child)?)));
        Some(Self::nested(container, children.collect::<Option<Vec<_>>>()?))
    }

    pub fn leaf(&self) -> Option<LeafType> {
        if let Self::Leaf(leaf) = self { Some(*leaf) } else { None }
    }

    pub fn children(&self) -> &[Column] {
        if let Self::Nested(_, children) = self { children } else { &[] }
    }

    pub fn children_mut(&mut self) -> &mut [Column] {
        if let Self::Nested(_, children) = self { children } else { &mut [] }
    }

    /// How deep containers lie within each other.
    pub fn depth(&self) -> usize {
        self.children().iter().map(|child| 1 + child.ty.depth()).max().unwrap_or(0)
    }

    /// Whether this type, or one anywhere within it, passes a test.
    pub fn contains(&self, test: &impl Fn(&ColumnType) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.ty.contains(test))
    }

    /// The spelling in `ducklake_column.column_type`.
    pub fn catalog_name(&self) -> String {
        match self {
            Self::Leaf(leaf) => leaf.catalog_name(),
            Self::Nested(container, _) => container.name().to_owned(),
            Self::Unknown(name) => name.clone(),
        }
    }

    /// The Arrow field in which values of this type are read.
    pub fn field(&self, name: &str, nullable: bool) -> Field {
        match self {
            Self::Leaf(leaf) => leaf.field(name, nullable),
            Self::Nested(container, children) => {
                let children = children.iter().map(|child| child.ty.field(&child.name, true)).collect();
                Field::new(name, container.arrow(children), nullable)
            }
            Self::Unknown(_) => Field::new(name, DataType::Null, true),
        }
    }

    pub fn arrow(&self) -> DataType {
        self.leaf().map_or_else(|| self.field("", true).data_type().clone(), LeafType::arrow)
    }
}

/// The name in SQL.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |item: fn(&Column) -> String| self.children().iter().map(item).collect::<Vec<_>>().join(", ");
        match self {
            Self::Leaf(leaf) => leaf.fmt(f),
            Self::Nested(Container::List, _) => write!(f, "{}[]", list(|child| child.ty.to_string())),
            Self::Nested(Container::Map, _) => write!(f, "MAP({})", list(|child| child.ty.to_string())),
            Self::Nested(Container::Struct, _) => {
                write!(f, "STRUCT({})", list(|child| format!("{} {}", names::quote_if_needed(&child.name), child.ty)))
            }
            Self::Unknown(name) => f.write_str(&name.to_ascii_uppercase()),
        }
    }
}

/// What a column gets when an insert leaves it out.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnDefault {
    /// The text of a value.
    Literal(String),
    /// DuckDB's SQL.
    Expression(String),
}

impl ColumnDefault {
    /// The catalog spells "no default" as the literal `NULL`, so that text must be an expression.
    pub fn of_text(text: String) -> Self {
        if text == "NULL" { Self::Expression("'NULL'".into()) } else { Self::Literal(text) }
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Literal(text) => names::string_literal(text),
            Self::Expression(sql) => sql.clone(),
        }
    }

    /// The text of a constant. DuckDB stores `DEFAULT true` as `CAST('t' AS BOOLEAN)`, and typed
    /// literals likewise, so those count.
    fn constant(&self) -> Option<String> {
        let sql = match self {
            Self::Literal(text) => return Some(text.clone()),
            Self::Expression(sql) => sql.as_str(),
        };
        let cast = sql.strip_prefix("CAST(").and_then(|rest| rest.strip_suffix(')')?.rsplit_once(" AS "));
        let quoted = cast.map_or(sql, |(operand, _)| operand).strip_prefix('\'')?.strip_suffix('\'')?;
        (!quoted.replace("''", "").contains('\'')).then(|| quoted.replace("''", "'"))
    }
}

/// A column of a table, or a field within one. Each is a row of `ducklake_column`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub ty: ColumnType,
    /// Always true below the top level.
    pub nullable: bool,
    /// The text of the value that rows older than the column have.
    pub initial_default: Option<String>,
    pub default: Option<ColumnDefault>,
}

impl Column {
    pub fn new(id: ColumnId, name: impl Into<String>, ty: impl Into<ColumnType>) -> Self {
        Self { id, name: name.into(), ty: ty.into(), nullable: true, initial_default: None, default: None }
    }

    /// Gives a new column and all within it their ids: depth first, from the one after `last`.
    pub fn number(&mut self, last: &mut ColumnId) {
        last.0 += 1;
        self.id = *last;
        self.ty.children_mut().iter_mut().for_each(|child| child.number(last));
    }

    /// The column without constraints or defaults: what stored rows depend on.
    pub fn bare(&self) -> Self {
        let ty = match &self.ty {
            ColumnType::Nested(container, children) => {
                ColumnType::Nested(*container, children.iter().map(Self::bare).collect())
            }
            other => other.clone(),
        };
        Self::new(self.id, &self.name, ty)
    }

    /// The value that rows older than the column have.
    pub fn initial_value(&self) -> Result<Option<Value<'static>>> {
        self.initial_default.as_deref().map(|text| self.parse_default(text)).transpose()
    }

    /// The SQL of a default that takes evaluating.
    pub fn default_expression(&self) -> Option<&str> {
        match &self.default {
            Some(default @ ColumnDefault::Expression(sql)) if default.constant().is_none() => Some(sql),
            _ => None,
        }
    }

    /// The value that an insert gives the column when it leaves it out, if it has no [`Column::default_expression`].
    pub fn default_value(&self) -> Result<Option<Value<'static>>> {
        let Some(default) = &self.default else { return Ok(None) };
        let text = default.constant().ok_or_else(|| {
            error!(Unsupported, "the default expression {} cannot be used here; give a value", default.sql())
        })?;
        self.parse_default(&text).map(Some)
    }

    fn parse_default(&self, default: &str) -> Result<Value<'static>> {
        let value = text::nested::parse(default, &self.ty).map(Value::into_owned);
        value.ok_or_else(|| error!(Corrupt, "the stored default {default:?} is not a value of type {}", self.ty))
    }
}

/// Columns and everything within them, parents before children, each with its parent's id.
pub fn flatten(columns: &[Column]) -> Vec<(&Column, Option<ColumnId>)> {
    fn add<'a>(columns: &'a [Column], parent: Option<ColumnId>, all: &mut Vec<(&'a Column, Option<ColumnId>)>) {
        for column in columns {
            all.push((column, parent));
            add(column.ty.children(), Some(column.id), all);
        }
    }
    let mut all = Vec::with_capacity(columns.len());
    add(columns, None, &mut all);
    all
}

/// An Arrow type for an error: by its name in SQL, if it has one.
pub fn described(ty: &DataType) -> String {
    ColumnType::from_field(&Field::new("", ty.clone(), true))
        .map_or_else(|| format!("Arrow type {ty}"), |ty| format!("type {ty}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_told_from_expressions() {
        let constant = |sql: &str| ColumnDefault::Expression(sql.into()).constant();
        assert_eq!(constant("CAST('t' AS BOOLEAN)").unwrap(), "t");
        assert_eq!(constant("CAST('it''s AS is' AS \"VARCHAR\")").unwrap(), "it's AS is");
        assert_eq!(ColumnDefault::of_text("NULL".into()).constant().unwrap(), "NULL");
        for sql in ["now()", "upper('a')", "'a' || 'b'", "CAST('a' || 'b' AS BLOB)"] {
            assert_eq!(constant(sql), None);
        }
    }
}
