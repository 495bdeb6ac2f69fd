//! `landfall serve`.

use std::net::SocketAddr;

use landfall::chrono::Utc;
use landfall::{Error, Project, Result, Runner, Secret};
use tokio::net::TcpListener;

use crate::say;

pub(crate) async fn serve(project: &Project, address: SocketAddr) -> Result<()> {
    let secret = std::env::var("LANDFALL_SECRET").ok().map(|secret| Secret::new(&secret)).transpose();
    let secret = secret.map_err(|error| error.at("LANDFALL_SECRET"))?;
    if secret.is_none() && !address.ip().is_loopback() {
        return Err(Error::config("set LANDFALL_SECRET to serve beyond loopback"));
    }
    let unbound =
        |cause| Error::config(format!("cannot listen on {address}; choose another with --listen")).caused_by(cause);
    let listener = TcpListener::bind(address).await.map_err(unbound)?;
    let stop = told_to_stop();
    say(format!("The dashboard is at http://{}/", listener.local_addr().map_err(unbound)?))?;
    let runner = Runner::new().on_report(|job, ended| {
        let now = Utc::now().format("%F %T");
        _ = match ended {
            Ok(report) => say(format!("{now} {report}")),
            Err(error) => say(format!("{now} {job} failed: {error}")),
        };
    });
    project.serve(runner, listener, secret.as_ref(), stop).await
}

/// Ends on Ctrl-C, or on the signal with which a service is stopped.
fn told_to_stop() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
    async move {
        #[cfg(unix)]
        if let Ok(mut terminate) = terminate {
            return tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} };
        }
        _ = tokio::signal::ctrl_c().await;
    }
}
