//! Requests to stop. Each future hears those that come after it was made.

use std::io::Result;

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};

/// Ends at Ctrl-C.
pub fn interrupt() -> Result<impl Future<Output = ()> + Send + 'static> {
    #[cfg(unix)]
    let mut interrupt = signal(SignalKind::interrupt())?;
    #[cfg(windows)]
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}

/// Ends at Ctrl-C, or at a service manager's request.
pub fn stop() -> Result<impl Future<Output = ()>> {
    let interrupt = interrupt()?;
    #[cfg(unix)]
    let mut terminate = signal(SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            () = interrupt => {}
            _ = terminate.recv() => {}
        }
    })
}
