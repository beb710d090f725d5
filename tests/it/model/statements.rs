//! Random statements, each with what it does to the model.

use std::sync::Arc;

use super::world::{Column, Definition, Key, Row, Table, Type, Value, World};
use crate::support::Seed;

/// What a statement does, as far as conflicts go.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Insert,
    Change,
    /// Inserts rows that depend on what it read.
    Upsert,
    Define,
}

pub struct Statement {
    pub sql: String,
    pub kind: Kind,
    pub table: i64,
    /// The count that it gives, if it gives one.
    pub count: Option<usize>,
    /// What it leaves. If that is nothing or is not valid, it has to fail.
    pub world: Option<World>,
}

pub struct Generator {
    pub seed: Seed,
    /// Ids are never used twice, and keys only by upserts.
    last_id: i64,
    next_key: i64,
}

impl Generator {
    pub fn new(seed: Seed) -> Self {
        Self { seed, last_id: 0, next_key: 0 }
    }

    pub fn new_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn value(&mut self) -> Value {
        Some(self.seed.within(0..6)).filter(|number| *number > 0)
    }

    /// Mostly one that the column takes.
    fn value_for(&mut self, column: &Column) -> Value {
        self.value().or(Some(1).filter(|_| column.not_null && self.seed.percent(98)))
    }

    fn table_name(&mut self) -> String {
        format!("t{}", self.seed.within(0..4))
    }

    /// Names come from a small set, so that a dropped one returns.
    fn column_name(&mut self, columns: &[Column]) -> Option<String> {
        let names = ["a", "b", "c", "d", "e"].into_iter().map(String::from);
        self.seed.try_pick(names.filter(|name| columns.iter().all(|column| column.name != *name)))
    }

    /// With its declaration.
    fn column(&mut self, columns: &[Column]) -> Option<(Column, String)> {
        let (name, ty) = (self.column_name(columns)?, self.seed.pick(Type::ALL));
        let default = self.value().filter(|_| !ty.is_nested() && self.seed.percent(50));
        let clause = default.map(|_| format!(" DEFAULT {}", ty.literal(default))).unwrap_or_default();
        let declaration = format!("{name} {}{clause}", ty.name());
        Some((Column { id: self.new_id(), name, ty, initial: default, default, not_null: false }, declaration))
    }

    pub fn statement(&mut self, world: &World) -> Statement {
        loop {
            let mut world = world.clone();
            if self.seed.percent([100, 20, 3, 0][world.0.len().min(3)]) {
                let (table, sql) = self.create(&mut world);
                return Statement { sql, kind: Kind::Define, table, count: None, world: Some(world) };
            }
            let id = *self.seed.pick(world.0.keys());
            let table = Arc::make_mut(world.0.get_mut(&id).unwrap());
            let choices = if table.definition.key == Key::Primary { 280 } else { 200 };
            let (kind, (sql, count)) = match self.seed.within(0..choices) {
                200..270 => (Kind::Upsert, self.upsert(table)),
                270.. => {
                    let Some(taken) = self.seed.try_pick(table.rows.keys().copied()) else { continue };
                    let sql =
                        self.insert(table, "INTO").0.replace(&format!("({}", self.next_key), &format!("({taken}"));
                    return Statement { sql, kind: Kind::Insert, table: id, count: None, world: None };
                }
                0..66 => (Kind::Insert, self.insert(table, "INTO")),
                66..68 => {
                    table.rows.clear();
                    (Kind::Upsert, self.insert(table, "OVERWRITE"))
                }
                68..108 => (Kind::Change, self.update(table)),
                108..143 => (Kind::Change, self.delete(table)),
                143..160 => (Kind::Upsert, self.merge(table)),
                160 => {
                    let count = std::mem::take(&mut table.rows).len();
                    (Kind::Change, (format!("TRUNCATE {}", table.name()), Some(count)))
                }
                163 => {
                    let Some(taken) = self.seed.try_pick(table.rows.keys().copied()) else { continue };
                    let sql = format!("ALTER TABLE {} ADD CHECK (k <> {taken})", table.name());
                    return Statement { sql, kind: Kind::Define, table: id, count: None, world: None };
                }
                161..163 => (Kind::Define, (format!("DROP TABLE {}", world.0.remove(&id).unwrap().name()), None)),
                _ => {
                    let name = table.name();
                    let Some(action) = self.alter(&mut table.definition) else { continue };
                    (Kind::Define, (format!("ALTER TABLE {name} {action}"), None))
                }
            };
            return Statement { sql, kind, table: id, count, world: Some(world) };
        }
    }

    fn create(&mut self, world: &mut World) -> (i64, String) {
        let (key, constraint) = self.seed.pick([(Key::Undeclared, ""), (Key::Primary, " PRIMARY KEY")]);
        let (mut columns, mut declared) = (Vec::new(), format!("k BIGINT{constraint}"));
        for _ in 0..2 {
            let (column, declaration) = self.column(&columns).unwrap();
            columns.push(column);
            declared += &format!(", {declaration}");
        }
        let (schema, name, id) = (self.seed.pick(["main", "other"]), self.table_name(), self.new_id());
        let definition = Definition { schema, name, key, columns, arranged_by: [None; 2] };
        let table = Table { definition, rows: Default::default() };
        let sql = format!("CREATE TABLE {} ({declared})", table.name());
        world.0.insert(id, table.into());
        (id, sql)
    }

    fn alter(&mut self, definition: &mut Definition) -> Option<String> {
        let Definition { columns, arranged_by, name, key, .. } = definition;
        let (choice, index) = (self.seed.within(0..15), self.seed.pick(0..columns.len()));
        let (can_go, free_name) = (columns.len() > 1, self.column_name(columns));
        let column = &mut columns[index];
        let old = column.name.clone();
        Some(match choice {
            0..3 => {
                let (column, declaration) = self.column(columns)?;
                columns.push(column);
                format!("ADD COLUMN {declaration}")
            }
            3..6 if can_go && !arranged_by.contains(&Some(column.id)) => {
                columns.remove(index);
                format!("DROP COLUMN {old}")
            }
            6 => {
                column.name = free_name?;
                format!("RENAME COLUMN {old} TO {}", column.name)
            }
            7 => {
                *name = self.table_name();
                format!("RENAME TO {name}")
            }
            8 if !column.ty.is_nested() => {
                column.default = self.value();
                match column.default {
                    None => format!("ALTER {old} DROP DEFAULT"),
                    some => format!("ALTER {old} SET DEFAULT {}", column.ty.literal(some)),
                }
            }
            9 => {
                column.not_null ^= true;
                format!("ALTER {old} {} NOT NULL", if column.not_null { "SET" } else { "DROP" })
            }
            10..12 if self.seed.percent(30) => {
                arranged_by[choice as usize - 10] = None;
                format!("RESET {} BY", if choice == 10 { "PARTITIONED" } else { "SORTED" })
            }
            10 if !column.ty.is_nested() => {
                arranged_by[0] = Some(column.id);
                let by_month = column.ty == Type::Date && self.seed.percent(50);
                let key = if by_month { format!("month({old})") } else { old };
                format!("SET PARTITIONED BY ({key}{})", self.seed.pick(["", "", ", bucket(2, k)"]))
            }
            11 if !column.ty.is_nested() => {
                arranged_by[1] = Some(column.id);
                format!("SET SORTED BY ({old} {}, k DESC)", self.seed.pick(["ASC", "DESC"]))
            }
            14 if *key == Key::Primary => {
                *key = Key::Dropped;
                "DROP PRIMARY KEY".into()
            }
            14 => {
                *key = Key::Primary;
                "ADD PRIMARY KEY (k)".into()
            }
            _ if column.ty == Type::Integer => {
                column.ty = self.seed.pick([Type::BigInt, Type::Double]);
                format!("ALTER {old} TYPE {}", column.ty.name())
            }
            _ => return None,
        })
    }

    /// Either few enough to be inlined, or too many.
    fn size(&mut self) -> i64 {
        if self.seed.percent(30) { self.seed.within(11..30) } else { self.seed.within(1..4) }
    }

    /// With its values in the `given` columns, each after a comma.
    fn row(&mut self, table: &Table, given: &[Column]) -> (Row, String) {
        let mut row = Row { identity: self.new_id(), version: 0, values: Default::default() };
        row.values.extend(table.definition.columns.iter().map(|column| (column.id, column.default)));
        row.values.extend(given.iter().map(|column| (column.id, self.value_for(column))));
        let values: String = given.iter().map(|column| format!(", {}", column.ty.literal(row.get(column)))).collect();
        (row, values)
    }

    /// Adds a row, and returns its key and its values in the `given` columns.
    fn new_row(&mut self, table: &mut Table, given: &[Column]) -> String {
        let (row, values) = self.row(table, given);
        self.next_key += 1;
        table.rows.insert(self.next_key, row);
        format!("{}{values}", self.next_key)
    }

    /// With their list in SQL.
    fn some_columns(&mut self, table: &Table) -> (Vec<Column>, String) {
        let given: Vec<_> = table.definition.columns.iter().filter(|_| self.seed.percent(85)).cloned().collect();
        let names: String = given.iter().map(|column| format!(", {}", column.name)).collect();
        (given, format!("(k{names})"))
    }

    fn insert(&mut self, table: &mut Table, how: &str) -> (String, Option<usize>) {
        let (given, names) = self.some_columns(table);
        let rows: Vec<_> = (0..self.size()).map(|_| format!("({})", self.new_row(table, &given))).collect();
        (format!("INSERT {how} {} {names} VALUES {}", table.name(), rows.join(", ")), Some(rows.len()))
    }

    /// Its keys are new, taken, once deleted, or repeated.
    fn upsert(&mut self, table: &mut Table) -> (String, Option<usize>) {
        let ((given, names), rule) = (self.some_columns(table), self.seed.within(0..4));
        let (column, mut tuples, mut count) = (self.seed.pick(&table.definition.columns).clone(), Vec::new(), 0);
        for _ in 0..self.size() {
            self.next_key += 1;
            let taken = self.seed.try_pick(table.rows.keys().copied()).filter(|_| self.seed.percent(50));
            let (key, (new, values)) =
                (taken.unwrap_or(self.next_key - self.seed.within(0..20).min(self.next_key)), self.row(table, &given));
            // A NULL that a later row replaces would fail the statement, and leave no trace in the model.
            if table.definition.columns.iter().any(|column| column.not_null && new.get(column).is_none()) {
                continue;
            }
            tuples.push(format!("({key}{values})"));
            let set = match (table.rows.get(&key), rule) {
                (None, _) => {
                    count += usize::from(table.rows.insert(key, new).is_none());
                    continue;
                }
                (_, 0) => &given[..],
                (_, 1) => std::slice::from_ref(&column),
                (Some(old), 2) if old.get(&column).is_none() => std::slice::from_ref(&column),
                _ => continue,
            };
            let old = table.rows.get_mut(&key).unwrap();
            old.values.extend(set.iter().map(|column| (column.id, new.get(column))));
            (old.version, count) = (new.identity, count + 1);
        }
        let update = format!("ON CONFLICT DO UPDATE SET {0} = excluded.{0}", column.name);
        let (verb, clause) = match rule {
            _ if tuples.is_empty() => return self.insert(table, "OR IGNORE INTO"),
            0 => ("REPLACE", String::new()),
            1 => ("INSERT", update),
            2 => ("INSERT", format!("{update} WHERE {} IS NULL", column.name)),
            _ => ("INSERT", "ON CONFLICT (k) DO NOTHING".into()),
        };
        (format!("{verb} INTO {} {names} VALUES {} {clause}", table.name(), tuples.join(", ")), Some(count))
    }

    /// A filter, and the keys of the rows that pass it.
    pub fn condition(&mut self, table: &Table) -> (String, Vec<i64>) {
        // The latest rows are the likeliest to be inlined or uncommitted.
        let latest = if self.seed.percent(50) { 5 } else { usize::MAX };
        let start = self.seed.try_pick(table.rows.keys().rev().take(latest).copied()).unwrap_or(0);
        let (column, value) = (self.seed.pick(&table.definition.columns), self.value());
        let (end, literal) = (start + 2 * self.size(), column.ty.literal(value));
        let (sql, passes): (_, &dyn Fn(i64, Value) -> bool) = match self.seed.within(0..10) {
            0 => (format!("{} IS NULL", column.name), &|_, found| found.is_none()),
            1 if !column.ty.is_nested() => {
                (format!("{} = {literal}", column.name), &|_, found| value.is_some() && found == value)
            }
            2 if !column.ty.is_nested() => (format!("{} > {literal} AND k >= {start}", column.name), &|key, found| {
                value.is_some() && found > value && key >= start
            }),
            3 | 4 => (format!("k = {start}"), &|key, _| key == start),
            5 | 6 => (format!("k >= {start} AND k % 3 = 0"), &|key, _| key >= start && key % 3 == 0),
            _ => (format!("k >= {start} AND k < {end}"), &|key, _| (start..end).contains(&key)),
        };
        (sql, table.rows.iter().filter(|(key, row)| passes(**key, row.get(column))).map(|(key, _)| *key).collect())
    }

    /// Gives some rows a new value, and returns the assignment.
    fn assign(&mut self, table: &mut Table, keys: &[i64]) -> String {
        let Table { definition: Definition { columns, .. }, rows } = table;
        let (column, version) = (self.seed.pick(&*columns), self.new_id());
        let value = self.value_for(column);
        for key in keys {
            let row = rows.get_mut(key).unwrap();
            row.version = version;
            row.values.insert(column.id, value);
        }
        format!("SET {} = {}", column.name, column.ty.literal(value))
    }

    fn update(&mut self, table: &mut Table) -> (String, Option<usize>) {
        let (condition, keys) = self.condition(table);
        (format!("UPDATE {} {} WHERE {condition}", table.name(), self.assign(table, &keys)), Some(keys.len()))
    }

    fn delete(&mut self, table: &mut Table) -> (String, Option<usize>) {
        let (condition, keys) = self.condition(table);
        table.rows.retain(|key, _| !keys.contains(key));
        (format!("DELETE FROM {} WHERE {condition}", table.name()), Some(keys.len()))
    }

    fn merge(&mut self, table: &mut Table) -> (String, Option<usize>) {
        let ((condition, keys), name) = (self.condition(table), table.name());
        let (deleted, updated): (Vec<_>, Vec<_>) = keys.iter().partition(|key| *key % 4 == 0);
        table.rows.retain(|key, _| !deleted.contains(key));
        let (assignment, (given, names)) = (self.assign(table, &updated), self.some_columns(table));
        let (first, size) = (self.next_key + 1, self.size());
        let values = self.new_row(table, &given).replacen(&first.to_string(), "s.key", 1);
        for _ in 1..size {
            let row = Row { identity: self.new_id(), ..table.rows[&first].clone() };
            self.next_key += 1;
            table.rows.insert(self.next_key, row);
        }
        let source =
            format!("SELECT k AS key FROM {name} WHERE {condition} UNION ALL FROM range({first}, {})", first + size);
        let sql = format!(
            "MERGE INTO {name} AS t USING ({source}) s ON t.k = s.key WHEN MATCHED AND t.k % 4 = 0 THEN DELETE \
             WHEN MATCHED THEN UPDATE {assignment} WHEN NOT MATCHED THEN INSERT {names} VALUES ({values})"
        );
        (sql, Some(keys.len() + size as usize))
    }

    /// Restores a table to what it was in `then`, if it was there.
    pub fn restore(&mut self, world: &World, snapshot: i64, then: &World) -> Option<Statement> {
        let (&id, present) = self.seed.try_pick(&world.0)?;
        let (mut table, mut world) = (Table::clone(then.0.get(&id)?), world.clone());
        if table.name() != present.name() && then.names().contains(&present.name()) {
            return None;
        }
        table.rows.values_mut().for_each(|row| row.identity = self.new_id());
        world.0.remove(&id);
        let shape = |table: &Table| (table.definition.key, table.definition.columns.clone());
        let is_afresh = shape(&table) != shape(present);
        let (id, kept) = if is_afresh { (self.new_id(), &table.definition) } else { (id, &present.definition) };
        table.definition = Definition { name: present.definition.name.clone(), ..kept.clone() };
        let (sql, count) = (format!("RESTORE TABLE {} TO VERSION AS OF {snapshot}", table.name()), None);
        world.0.insert(id, table.into());
        Some(Statement { sql, kind: Kind::Define, table: id, count, world: Some(world) })
    }
}
