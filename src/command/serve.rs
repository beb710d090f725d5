//! `rowlake serve`.

use crate::{Lake, LakeBuilder, Pool, Server};

use crate::command::args::Serve;
use crate::command::secrets::{read, secret, with_advice};
use crate::command::{Result, maintain, on, print, signals};

/// Takes the REST catalog's port, if one is asked for. What it gives serves a lake until the process is told to stop.
#[cfg(feature = "iceberg")]
async fn iceberg_catalog(args: &Serve) -> Result<impl AsyncFnOnce(&Lake) -> Result<()>> {
    let mut catalog = None;
    if let Some(address) = &args.iceberg_rest {
        let token = secret(args.token_file.as_deref(), "ROWLAKE_TOKEN").await?.or(password(args).await?);
        let bound = crate::IcebergCatalog::bind(address, token.as_deref()).await;
        let bound =
            bound.map_err(|error| with_advice(&error, "needs a token", "--token-file, or set ROWLAKE_TOKEN"))?;
        let bound = args.max_connections.into_iter().fold(bound, crate::IcebergCatalog::with_max_connections);
        let idle = args.idle_timeout.filter(|idle| !idle.is_zero());
        let bound = idle.into_iter().fold(bound, crate::IcebergCatalog::with_idle_timeout);
        catalog = Some(match tls(args).await? {
            Some((certificates, key)) => bound.with_tls(&certificates, &key)?,
            None => bound,
        });
    }
    Ok(async |lake: &Lake| {
        let Some(catalog) = catalog else { return Ok(()) };
        let stop = signals::stop()?;
        let scheme = if args.tls_cert.is_some() { "https" } else { "http" };
        print::log(format_args!("the Iceberg catalog is at {scheme}://{}", catalog.address()));
        if !catalog.address().ip().is_loopback() && args.tls_cert.is_none() {
            print::log(format_args!(
                "warning: without --tls-cert, the catalog's token crosses the network in the clear"
            ));
        }
        Ok(catalog.serve(lake, stop).await?)
    })
}

#[cfg(not(feature = "iceberg"))]
async fn iceberg_catalog(args: &Serve) -> Result<impl AsyncFnOnce(&Lake) -> Result<()>> {
    match args.iceberg_rest {
        Some(_) => Err("this build has no Iceberg; build it with the feature iceberg".into()),
        None => Ok(async |_: &Lake| Ok(())),
    }
}

async fn password(args: &Serve) -> Result<Option<String>> {
    secret(args.password_file.as_deref(), "ROWLAKE_PASSWORD").await
}

/// The certificates and their key.
async fn tls(args: &Serve) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
    let Some((certificates, key)) = args.tls_cert.as_ref().zip(args.tls_key.as_ref()) else { return Ok(None) };
    Ok(Some((read(certificates).await?, read(key).await?)))
}

async fn server(args: &Serve) -> Result<Server> {
    let mut server = password(args).await?.into_iter().fold(Server::default(), Server::with_password);
    if let Some((certificates, key)) = tls(args).await? {
        server = server.with_tls(&certificates, &key)?;
    }
    for (secret, folder) in args
        .password_file
        .iter()
        .chain(&args.tls_key)
        .chain(&args.token_file)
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
    server = args.write_timeout.into_iter().fold(server, Server::with_write_timeout);
    server = args.idle_transaction_timeout.into_iter().fold(server, Server::with_idle_transaction_timeout);
    server = args.idle_timeout.into_iter().fold(server, Server::with_idle_timeout);
    Ok(args.statement_timeout.into_iter().fold(server, Server::with_statement_timeout))
}

pub async fn run(builder: LakeBuilder, args: &Serve, is_read_only: bool) -> Result<()> {
    // A server that cannot start creates no lake.
    let listener = server(args).await?.bind(&args.listen).await;
    let listener = listener
        .map_err(|error| with_advice(&error, "needs a password", "--password-file, or set ROWLAKE_PASSWORD"))?;
    let catalog = iceberg_catalog(args).await?;
    // On threads of their own, running queries keep no client from connecting or cancelling.
    let pool = Pool::new(std::thread::available_parallelism().map_or(1, usize::from));
    on(builder.with_pool(pool), async |lake| {
        let (address, stop) = (listener.address(), signals::stop()?);
        print::log(format_args!("listening on {address}, for user and database rowlake"));
        if !address.ip().is_loopback() && args.tls_cert.is_none() {
            print::log(format_args!("warning: without --tls-cert, statements and rows cross the network in the clear"));
        }
        let serving =
            async { tokio::try_join!(async { Ok(listener.serve(lake, stop).await?) }, catalog(lake)).map(drop) };
        if is_read_only { serving.await } else { maintain::during(lake, serving).await }
    })
    .await
}
