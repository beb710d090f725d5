//! The text form of a value of any column type: `[1, NULL]`, `{'a': x}` and `{k=v}`.
//!
//! Inside quotes a backslash escapes. DuckDB writes the strings of a top-level struct as SQL
//! literals instead, with `''` for a quote and perhaps a `CAST` around them. The two forms agree on
//! text without a backslash, and no other top-level struct is inlined by us.

use crate::format::column::{Column, ColumnType, Container};
use crate::format::value::Value;

pub fn format(value: &Value<'_>, ty: &ColumnType) -> String {
    match ty {
        ColumnType::Leaf(leaf) => super::format(value, *leaf),
        _ => {
            let mut text = String::new();
            write(Some(value), ty, &mut text);
            text
        }
    }
}

fn write(value: Option<&Value<'_>>, ty: &ColumnType, text: &mut String) {
    match (value, ty) {
        (Some(Value::Items(items)), ColumnType::Nested(container, children)) => {
            text.push(if *container == Container::List { '[' } else { '{' });
            for (index, (item, child)) in items.iter().zip(children.iter().cycle()).enumerate() {
                text.push_str(match container {
                    Container::Map if index % 2 == 1 => "=",
                    _ if index > 0 => ", ",
                    _ => "",
                });
                if *container == Container::Struct {
                    write_quoted(&child.name, text);
                    text.push_str(": ");
                }
                write(item.as_ref(), &child.ty, text);
            }
            text.push(if *container == Container::List { ']' } else { '}' });
        }
        (Some(value), ColumnType::Leaf(leaf)) => {
            let spelled = super::format(value, *leaf);
            let is_special = |c: char| c.is_control() || "[](){},:='\"\\".contains(c);
            if spelled.is_empty()
                || spelled.eq_ignore_ascii_case("null")
                || spelled.trim() != spelled
                || spelled.contains(is_special)
            {
                write_quoted(&spelled, text);
            } else {
                text.push_str(&spelled);
            }
        }
        _ => text.push_str("NULL"),
    }
}

fn write_quoted(raw: &str, text: &mut String) {
    text.push('\'');
    for c in raw.chars() {
        text.extend(matches!(c, '\'' | '\\').then_some('\\').into_iter().chain([c]));
    }
    text.push('\'');
}

/// The value that `text` spells. `None` if it is not one of the type.
pub fn parse<'a>(text: &'a str, ty: &ColumnType) -> Option<Value<'a>> {
    match ty {
        ColumnType::Leaf(leaf) => super::parse(text, *leaf),
        _ => Reader { rest: text }.whole(ty, false),
    }
}

/// As [`parse`], for a value of an inlined table.
pub fn parse_inlined<'a>(text: &'a str, ty: &ColumnType) -> Option<Value<'a>> {
    match ty {
        ColumnType::Nested(Container::Struct, _) => Reader { rest: text }.whole(ty, true),
        _ => parse(text, ty),
    }
}

struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    fn whole(mut self, ty: &ColumnType, as_sql: bool) -> Option<Value<'static>> {
        self.item(ty, as_sql, ",")?.filter(|_| self.rest.trim_ascii().is_empty())
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_ascii_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// A value or NULL. Unless it is in quotes, it reaches to one of the characters of `ends`.
    fn item(&mut self, ty: &ColumnType, as_sql: bool, ends: &str) -> Option<Option<Value<'static>>> {
        if as_sql && self.take("CAST(") {
            let spelled = self.quoted(true)?;
            self.take("AS").then(|| self.skip_type())??;
            return parse(&spelled, ty).map(|value| Some(value.into_owned()));
        }
        if let ColumnType::Nested(container, children) = ty
            && self.take(if *container == Container::List { "[" } else { "{" })
        {
            return self.items(*container, children, as_sql).map(|items| Some(Value::Items(items)));
        }
        match self.word(as_sql, ends)? {
            None => Some(None),
            Some(spelled) => Some(Some(super::parse(&spelled, ty.leaf()?)?.into_owned())),
        }
    }

    /// What follows a container's opening bracket.
    fn items(
        &mut self,
        container: Container,
        children: &[Column],
        as_sql: bool,
    ) -> Option<Vec<Option<Value<'static>>>> {
        let mut items = vec![None; if container == Container::Struct { children.len() } else { 0 }];
        let close = if container == Container::List { "]" } else { "}" };
        let mut is_first = true;
        while !self.take(close) {
            (std::mem::take(&mut is_first) || self.take(",")).then_some(())?;
            match (container, children) {
                (Container::List, [element]) => items.push(self.item(&element.ty, false, ",]")?),
                (Container::Map, [key, value]) => {
                    items.push(Some(self.item(&key.ty, false, "=")??));
                    items.push(self.take("=").then(|| self.item(&value.ty, false, ",}"))??);
                }
                _ => {
                    let name = self.word(as_sql, ":")??;
                    let index = children.iter().position(|child| child.name.eq_ignore_ascii_case(&name))?;
                    items[index] = self.take(":").then(|| self.item(&children[index].ty, as_sql, ",}"))??;
                }
            }
        }
        Some(items)
    }

    /// Text in quotes or bare; `None` inside for a bare NULL.
    fn word(&mut self, as_sql: bool, ends: &str) -> Option<Option<String>> {
        if self.rest.trim_ascii_start().starts_with(['\'', '"']) {
            return self.quoted(as_sql).map(Some);
        }
        let (bare, rest) = self.rest.split_at(self.rest.find(|c| ends.contains(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        Some(Some(bare.trim_ascii()).filter(|bare| !bare.eq_ignore_ascii_case("null")).map(str::to_owned))
    }

    fn quoted(&mut self, as_sql: bool) -> Option<String> {
        let mut chars = self.rest.trim_ascii_start().chars();
        let (quote, mut text) = (chars.next().filter(|quote| ['\'', '"'].contains(quote))?, String::new());
        loop {
            match chars.next()? {
                '\\' if !as_sql => text.push(chars.next()?),
                c if c == quote && as_sql && chars.as_str().starts_with(quote) => text.push(chars.next()?),
                c if c == quote => break,
                c => text.push(c),
            }
        }
        self.rest = chars.as_str();
        Some(text)
    }

    /// Passes a type's name and the parenthesis that closes its `CAST`.
    fn skip_type(&mut self) -> Option<()> {
        let mut depth = 0;
        let closes = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth < 0
        };
        self.rest = self.rest.split_once(closes)?.1;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::types::LeafType::*;

    fn of<const N: usize>(container: Container, children: [(&str, ColumnType); N]) -> ColumnType {
        ColumnType::nested(container, children.map(|(name, ty)| (name.to_owned(), ty)))
    }

    fn record() -> ColumnType {
        let (words, pairs) = (
            of(Container::List, [("", Varchar.into())]),
            of(Container::Map, [("", Varchar.into()), ("", Int32.into())]),
        );
        of(Container::Struct, [("s", Varchar.into()), ("d", Date.into()), ("l", words), ("m", pairs)])
    }

    #[test]
    fn both_of_duckdbs_forms_are_read() {
        let expected =
            r"{'s': 'it\'s a\\b', 'd': 2024-01-01, 'l': ['x\'', 'b\\s', 'null', NULL], 'm': {'a=b'=NULL, k=1}}";
        let rest = r"'l': ['x\'', b\s, 'null', NULL], 'm': {'a=b'=NULL, k=1}}";
        let as_sql = format!(r"{{'s': 'it''s a\b', 'd': CAST('2024-01-01' AS DECIMAL(1, 0)), {rest}");
        assert_eq!(format(&parse_inlined(&as_sql, &record()).unwrap(), &record()), expected);
        assert_eq!(format(&parse(expected, &record()).unwrap(), &record()), expected);
        for malformed in ["{'s': a", "{'x': 1}", "{'l': [a] b}", "{'m': {NULL=1}}", "{'d': x}", "{} {}", "NULL", ""] {
            assert_eq!(parse(malformed, &record()), None, "{malformed}");
        }
    }

    proptest! {
        #[test]
        fn any_string_survives(text in r#"[a\\'"\[\]{}:=, \n]{0,6}|null|CAST\("#) {
            let word = || Some(Value::Text(text.clone().into()));
            let value = Value::Items(vec![word(), None, Some(Value::Items(vec![word()])), Some(Value::Items(vec![word(), None]))]);
            let spelled = format(&value, &record());
            prop_assert_eq!(parse(&spelled, &record()), Some(value.clone()));
            prop_assert!(spelled.contains('\\') || parse_inlined(&spelled, &record()) == Some(value));
        }
    }
}
