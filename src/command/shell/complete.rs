//! What Tab offers.

use std::collections::{BTreeSet, HashSet};

use crate::Session;

const KEYWORDS: &str = "ALTER BEGIN BETWEEN CALL CHECKPOINT COLUMN COMMIT COPY CREATE DEFAULT DELETE DESCRIBE DISTINCT DROP \
    EXISTS EXPLAIN FROM GROUP HAVING HISTORY INSERT INTO JOIN LIMIT MATCHED MERGE OPTIMIZE ORDER PURGE RESTORE ROLLBACK SCHEMA \
    SELECT SHOW TABLE TABLES TRUNCATE UNION UPDATE USING VACUUM VALUES VERSION VIEW WHERE WITH";
/// The words that a table's name follows.
const BEFORE_TABLE: [&str; 11] =
    ["from", "join", "into", "update", "table", "describe", "copy", "truncate", "optimize", "history", "d"];

/// The schema, the table and the name of each column.
#[derive(Default)]
pub struct ColumnNames(Vec<(String, String, String)>);

impl ColumnNames {
    /// None, if the lake does not answer.
    pub async fn of(session: &mut Session) -> Self {
        let columns =
            session.query("SELECT table_schema, table_name, column_name FROM information_schema.columns", &[]);
        Self(columns.await.unwrap_or_default())
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = String> {
    text.split(|c| !is_word(c)).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn spelled(name: &str) -> String {
    let is_plain = name.chars().all(is_word) && !name.starts_with(|first: char| first.is_ascii_digit());
    let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(name));
    if is_plain && !is_keyword { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Where the word at the cursor starts, and what may take its place.
pub fn candidates(ColumnNames(columns): &ColumnNames, entry: &str, at: usize) -> (usize, Vec<String>) {
    let open_quote = entry[..at].rfind('"').filter(|_| entry[..at].matches('"').count() % 2 == 1);
    let start = open_quote.unwrap_or(entry[..at].trim_end_matches(is_word).len());
    let (before, typed) = (&entry[..start], entry[start..at].trim_start_matches('"').to_lowercase());
    let (previous, mentioned) = (words(before).next_back().unwrap_or_default(), words(entry).collect::<HashSet<_>>());

    let tables_in = |schema: Option<&str>| -> Vec<&str> {
        let within = columns.iter().filter(|(own, ..)| schema.is_none_or(|schema| own.to_lowercase() == schema));
        within.map(|(_, table, _)| table.as_str()).collect()
    };
    // Those of the tables that the statement names, or else of all.
    let columns_of = |named: &dyn Fn(&str) -> bool| -> Vec<&str> {
        let any = columns.iter().any(|(_, table, _)| named(table));
        columns.iter().filter(|(_, table, _)| !any || named(table)).map(|(.., column)| column.as_str()).collect()
    };
    let is_mentioned = |table: &str| words(table).all(|word| mentioned.contains(&word));
    let (names, has_keywords) = match (before.ends_with('.'), tables_in(Some(&previous))) {
        (true, tables) if !tables.is_empty() => (tables, false),
        (true, _) if tables_in(None).iter().any(|table| table.to_lowercase() == previous) => {
            (columns_of(&|table| table.to_lowercase() == previous), false)
        }
        (true, _) => (columns_of(&is_mentioned), false),
        _ if BEFORE_TABLE.contains(&previous.as_str()) => {
            let schemas = columns.iter().map(|(schema, ..)| schema.as_str()).filter(|schema| *schema != "main");
            (tables_in(None).into_iter().chain(schemas).collect(), false)
        }
        _ if before.trim().is_empty() => (Vec::new(), true),
        _ => ([columns_of(&is_mentioned), tables_in(None)].concat(), true),
    };
    let mut found: BTreeSet<_> =
        names.into_iter().filter(|name| name.to_lowercase().starts_with(&typed)).map(spelled).collect();
    // A name is likelier to be wanted, since a keyword is known by heart.
    if found.is_empty() && has_keywords && open_quote.is_none() {
        let keywords = KEYWORDS.split(' ').filter(|keyword| keyword.to_lowercase().starts_with(&typed));
        let is_lower = entry[start..at].starts_with(char::is_lowercase);
        found.extend(keywords.map(|keyword| if is_lower { keyword.to_lowercase() } else { keyword.to_owned() }));
    }
    (start, found.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_offered_by_their_place() {
        let columns = [("main", "weather", "wind speed"), ("main", "weather", "temp"), ("crm", "Teams", "title")];
        let names =
            ColumnNames(columns.map(|(schema, table, column)| (schema.into(), table.into(), column.into())).to_vec());
        for (entry, offered) in [
            ("sel|", "select"),
            ("FROM w|", "weather"),
            ("FROM crm.|", "Teams"),
            ("SELECT t|", "Teams temp title"),
            ("SELECT tem| FROM weather", "temp"),
            ("SELECT ti| FROM weather", ""),
            ("SELECT w.| FROM weather w", "\"wind speed\" temp"),
            ("SELECT \"wind s|", "\"wind speed\""),
            ("FROM weather WH|", "WHERE"),
        ] {
            assert_eq!(
                candidates(&names, &entry.replace('|', ""), entry.find('|').unwrap()).1.join(" "),
                offered,
                "{entry}"
            );
        }
    }
}
