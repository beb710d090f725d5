//! Keeping passwords out of messages that repeat what a user gave, however that was mistyped.

use std::ops::Range;

const MASK: &str = "***";

/// A message without the passwords of URLs and of settings.
pub fn hide(mut message: String) -> String {
    for secrets in [in_urls, in_settings] {
        secrets(&message).into_iter().rev().for_each(|secret| message.replace_range(secret, MASK));
    }
    message
}

/// What lies between the colon and the last `@` of a word such as `scheme://user:password@host`.
fn in_urls(message: &str) -> Vec<Range<usize>> {
    let (mut secrets, mut start) = (Vec::new(), 0);
    for word in message.split_inclusive(char::is_whitespace) {
        let secret = word.rfind('@').and_then(|at| {
            let user = word[..at].find('/')?;
            let user = word[user..at].find("://").map_or(user, |scheme| user + scheme + 1);
            let (colon, spelled) =
                [":", "%3A", "%3a"].iter().filter_map(|colon| Some((word[user..at].find(colon)?, colon))).min()?;
            Some(start + user + colon + spelled.len()..start + at)
        });
        secrets.extend(secret);
        start += word.len();
    }
    secrets
}

/// The values of `password=..` and its like.
fn in_settings(message: &str) -> Vec<Range<usize>> {
    let mut secrets: Vec<Range<usize>> = Vec::new();
    for (equals, _) in message.match_indices('=') {
        let is_named = |key: &str| {
            let start = equals.checked_sub(key.len());
            start.is_some_and(|start| message.as_bytes()[start..equals].eq_ignore_ascii_case(key.as_bytes()))
        };
        if ["password", "pwd", "secret", "signature", "token"].into_iter().any(is_named)
            && secrets.last().is_none_or(|last| last.end <= equals)
        {
            let value = &message[equals + 1..];
            let length = match value.strip_prefix('\'') {
                Some(quoted) => quoted.find('\'').map_or(value.len(), |end| end + 2),
                None => value.find(|c: char| c.is_whitespace() || "&\"".contains(c)).unwrap_or(value.len()),
            };
            secrets.push(equals + 1..equals + 1 + length);
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_secrets_are_hidden() {
        for (given, shown) in [
            ("a postgres://ann:p@s/s@db/x: no", "a postgres://ann:***@db/x: no"),
            ("/cwd/ postgres//ann:pw@db", "/cwd/ postgres//ann:***@db"),
            ("s3:/ann:pw@b and /cwd/x://ann%3Apw@b", "s3:/ann:***@b and /cwd/x://ann%3A***@b"),
            ("user=ann,Password=a=b&x password='é b' c", "user=ann,Password=***&x password=*** c"),
        ] {
            assert_eq!(hide(given.into()), shown);
        }
        for plain in ["postgres://ann@db:5432/x", "abfss://box@account/x", "mailto:ann@example.org a=b"] {
            assert_eq!(hide(plain.into()), plain);
        }
    }
}
