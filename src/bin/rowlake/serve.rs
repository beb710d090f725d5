//! `rowlake serve`.

use std::path::Path;

use rowlake::{LakeBuilder, Pool, Server};

use crate::args::Serve;
use crate::{Result, maintain, on, print, signals};

async fn read(file: &Path) -> Result<Vec<u8>> {
    Ok(tokio::fs::read(file).await.map_err(|error| format!("{}: {error}", file.display()))?)
}

/// It is no flag, since every user of the machine can read those.
async fn password(args: &Serve) -> Result<Option<String>> {
    let given = match &args.password_file {
        Some(file) => Some(read(file).await?),
        None => std::env::var_os("ROWLAKE_PASSWORD").map(|password| password.into_encoded_bytes()),
    };
    let text = given.map(String::from_utf8).transpose().map_err(|_| "the password is not UTF-8")?;
    Ok(text.map(|text| text.trim_end_matches(['\r', '\n']).to_owned()))
}

async fn server(args: &Serve) -> Result<Server> {
    let mut server = password(args).await?.into_iter().fold(Server::default(), Server::with_password);
    if let Some((certificates, key)) = args.tls_cert.as_ref().zip(args.tls_key.as_ref()) {
        server = server.with_tls(&read(certificates).await?, &read(key).await?)?;
    }
    for (secret, folder) in args
        .password_file
        .iter()
        .chain(&args.tls_key)
        .flat_map(|secret| args.allow_folder.iter().map(move |folder| (secret, folder)))
    {
        if let (Ok(file), Ok(within)) = (tokio::fs::canonicalize(secret).await, tokio::fs::canonicalize(folder).await)
            && file.starts_with(within)
        {
            return Err(
                format!("clients could read {}, since it is in the allowed folder {folder}", secret.display()).into()
            );
        }
    }
    server = args.allow_folder.iter().fold(server, Server::with_allowed_folder);
    server = args.max_connections.into_iter().fold(server, Server::with_max_connections);
    server = args.max_message_size.into_iter().fold(server, Server::with_max_message_bytes);
    Ok(args.statement_timeout.into_iter().fold(server, Server::with_statement_timeout))
}

pub async fn run(builder: LakeBuilder, args: &Serve, is_read_only: bool) -> Result<()> {
    // A server that cannot start creates no lake.
    let listener = server(args).await?.bind(&args.listen).await.map_err(|error| match error.to_string() {
        text if text.ends_with("needs a password") => text + "; give --password-file, or set ROWLAKE_PASSWORD",
        text => text,
    })?;
    // On threads of their own, running queries keep no client from connecting or cancelling.
    let pool = Pool::new(std::thread::available_parallelism().map_or(1, usize::from));
    on(builder.with_pool(pool), async |lake| {
        let (address, stop) = (listener.address(), signals::stop()?);
        print::note(format_args!("listening on {address}, for user and database rowlake"));
        if !address.ip().is_loopback() && args.tls_cert.is_none() {
            print::note(format_args!(
                "warning: without --tls-cert, statements and rows cross the network in the clear"
            ));
        }
        let serving = listener.serve(lake, stop);
        let served = if is_read_only { serving.await } else { maintain::during(lake, serving).await? };
        Ok(served?)
    })
    .await
}
