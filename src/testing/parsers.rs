//! What each of our own parsers must do with any text.

#![expect(clippy::expect_used, reason = "a check fails by panicking")]

use crate::catalog::Location;
use crate::format::column::{ColumnType, Container};
use crate::format::snapshot::Instant;
use crate::format::types::LeafType;
use crate::format::{changes, names, options, partition, text};

type Check = fn(&str);

/// Each parser's name and its check. `tests/fuzz/seeds/NAME.txt` has an example of its input on each line.
pub const PARSERS: [(&str, Check); 4] =
    [("values", values), ("changes", change_lists), ("connections", connections), ("sql", crate::sql::fuzz)];

const LEAVES: &str = "boolean int8 int64 uint64 int128 uint128 float32 float64 decimal(5,2) decimal(38,37) date time time_ns \
    timetz timestamp timestamp_s timestamp_ms timestamp_ns timestamptz interval varchar blob uuid";

/// A value that is read is spelled so that it reads back the same, and fits an array of its type.
fn values(given: &str) {
    let of = |container, children: &[(&str, &ColumnType)]| {
        ColumnType::nested(container, children.iter().map(|(name, ty)| ((*name).to_owned(), (*ty).clone())))
    };
    let (word, date) = (LeafType::Varchar.into(), LeafType::Date.into());
    let (list, map) = (of(Container::List, &[("", &word)]), of(Container::Map, &[("", &word), ("", &date)]));
    let record = of(Container::Struct, &[("s", &word), ("d", &date), ("l", &list), ("m", &map)]);
    let leaves = LEAVES.split_whitespace().map(|name| LeafType::from_catalog(name).expect(name).into());
    for ty in leaves.chain([of(Container::List, &[("", &record)]), list, map, record]) {
        for value in [text::nested::parse(given, &ty), text::nested::parse_inlined(given, &ty)].into_iter().flatten() {
            let spelled = text::nested::format(&value, &ty);
            let again = text::nested::parse(&spelled, &ty).map(|value| text::nested::format(&value, &ty));
            assert_eq!(again.as_ref(), Some(&spelled), "{given:?} as {ty}");
            if let Ok(array) = ty.repeat(Some(&value), 1) {
                assert_eq!(ty.value_at(&array, 0).map(|value| text::nested::format(&value, &ty)), Some(spelled));
            }
        }
    }
    if let Some(instant) = Instant::parse(given) {
        assert_eq!(Instant::parse(&instant.to_string()), Some(instant));
    }
    // An option is stored in a form that it is accepted in.
    if let Some(Ok((key, value))) = given.split_once('=').map(|(key, value)| options::normalize(key, value)) {
        assert_eq!(options::normalize(&key, &value).ok(), Some((key, value)));
    }
    let transform = partition::Transform::from_catalog(given);
    assert_eq!(partition::Transform::from_catalog(&transform.to_string()), transform);
    assert!(partition::folder_values(given).count() <= given.len());
}

/// A list that is understood says the same when it is written again, and no name can add to one.
fn change_lists(given: &str) {
    if let Some(actions) = changes::table_actions(given) {
        let tags: Vec<_> = actions.iter().map(|(action, table)| changes::Tag::Table(*action, *table)).collect();
        assert_eq!(changes::table_actions(&changes::format(&tags).unwrap_or_default()), Some(actions));
        assert!(changes::report(given).is_some());
    }
    let named = format!("created_table:{0}.{0}", names::quote(given));
    assert_eq!(changes::table_actions(&named), Some(Vec::new()));
    assert_eq!(changes::report(&named), Some(vec![("tables_created".into(), vec![format!("{given}.{given}")])]));
}

/// Nothing connects. The text is also put around a password, which must then not be shown.
fn connections(given: &str) {
    const PASSWORD: &str = "\u{1f511}";
    let said = |text: &str| match Location::parse(text.as_ref(), None) {
        Ok(location) => format!("{location} {location:?}"),
        Err(error) => error.to_string(),
    };
    assert!(!said(given).is_empty());
    for text in [format!("postgres://ann:{PASSWORD}@{given}"), format!("postgres:password='{PASSWORD}' {given}")] {
        let said = said(&text);
        assert!(
            given.contains(['%', '\u{1f511}']) || !(said.contains(PASSWORD) || said.contains("%F0%9F%94%91")),
            "{said}"
        );
    }
}
