//! Passwords, tokens and keys. None is a flag, since every user of the machine can read those.

use std::path::Path;

use crate::command::Result;

pub async fn read(file: &Path) -> Result<Vec<u8>> {
    Ok(tokio::fs::read(file).await.map_err(|error| format!("{}: {error}", file.display()))?)
}

pub async fn secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let given = match file {
        Some(file) => Some(read(file).await?),
        None => std::env::var_os(variable).map(|secret| secret.into_encoded_bytes()),
    };
    let text = given.map(String::from_utf8).transpose().map_err(|_| "a password, a token or a secret is not UTF-8")?;
    Ok(text.map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}

/// Says how to give what an error ends by asking for.
pub fn with_advice(error: &crate::Error, lack: &str, remedy: &str) -> String {
    let text = error.to_string();
    if text.ends_with(lack) { format!("{text}; give {remedy}") } else { text }
}
