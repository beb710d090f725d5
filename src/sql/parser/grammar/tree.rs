//! The statements that DataFusion's parser does not read, as values.

use crate::format::routines::MacroKind;
use crate::sql::parser::Source;
use datafusion::sql::sqlparser::ast::{ColumnDef, DataType, Expr, ObjectName, OrderByExpr};

/// A column, or a field within one.
pub type Path = Vec<String>;

pub enum Definition {
    Alter {
        name: ObjectName,
        kind: Altered,
        if_exists: bool,
        alterations: Vec<Alteration>,
    },
    /// A table with the definition and the options of `model`.
    CreateLike {
        name: ObjectName,
        existing: Existing,
        is_temporary: bool,
        model: ObjectName,
    },
    CreateView {
        name: ObjectName,
        existing: Existing,
        aliases: Vec<String>,
        query: Source,
    },
    CreateMacro {
        name: ObjectName,
        existing: Existing,
        kind: MacroKind,
        overloads: Vec<MacroOverload>,
    },
    DropMacro {
        name: ObjectName,
        kind: MacroKind,
        if_exists: bool,
        cascade: bool,
    },
    Restore(ObjectName, Box<Moment>),
    Materialized(super::Materialized),
}

pub enum Moment {
    Version(Expr),
    Time(Expr),
    Tag(Expr),
}

pub enum Maintain {
    /// With the name of the lake, if it is given.
    Checkpoint(Option<String>),
    Optimize {
        name: ObjectName,
        filter: Option<Source>,
        z_order: Vec<String>,
    },
    Purge {
        name: ObjectName,
        filter: Source,
    },
    Vacuum {
        name: Option<ObjectName>,
        hours: Option<f64>,
        dry_run: bool,
    },
}

pub enum Show {
    Create(ObjectName),
    Properties(ObjectName),
}

/// What a CREATE does if the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Fail,
    Replace,
    Keep,
}

pub enum Alteration {
    /// The path ends with the definition's name.
    Add {
        path: Path,
        definition: ColumnDef,
        if_not_exists: bool,
    },
    Drop {
        path: Path,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn(Path, String),
    Retype(Path, DataType),
    Default(Path, Option<Expr>),
    Nullable(Path, bool),
    /// On a column, or with an empty path on the table or view.
    Comment(Path, Option<String>),
    Rename(String),
    SetSchema(ObjectName),
    /// Without keys, these two reset.
    PartitionBy(Vec<Expr>),
    SortBy(Vec<OrderByExpr>),
    AddKey(Vec<String>),
    DropKey {
        if_exists: bool,
    },
    /// With its name, if it is given one.
    AddCheck(Option<String>, Box<Expr>),
    DropCheck {
        name: String,
        if_exists: bool,
    },
    SetProperty(String, String),
    UnsetProperty {
        key: String,
        if_exists: bool,
    },
}

pub struct MacroOverload {
    /// Each with its type and its default, if it has them.
    pub parameters: Vec<(String, Option<DataType>, Option<Expr>)>,
    pub body: Source,
}

/// What an ALTER or a COMMENT says that it is of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Altered {
    /// As in PostgreSQL, this may also be a materialized view.
    Table,
    View,
    MaterializedView,
}
