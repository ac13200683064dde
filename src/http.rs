//! HTTP with the system's certificates and proxies. Nothing here starts until it is first used.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::blocking::Client;

use crate::digest::Sha256;
use crate::progress::{Reader, Unit};
use crate::{Context, Error, Result, ResultExt, files};

const USER_AGENT: &str = concat!("lfpatch/", env!("CARGO_PKG_VERSION"));
/// How long a server may stay silent.
const TIMEOUT: Duration = Duration::from_secs(120);

#[allow(
    deprecated,
    reason = "`ring` lacks post-quantum key exchange, but unlike its successor builds in seconds"
)]
fn install_tls() {
    // An error means that the program which embeds this library has chosen a provider already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The shared blocking client. It must not be used on a tokio thread.
pub fn client() -> Result<&'static Client> {
    static CLIENT: OnceLock<Result<Client>> = OnceLock::new();
    let client = CLIENT.get_or_init(|| {
        install_tls();
        Ok(Client::builder()
            .user_agent(USER_AGENT)
            .timeout(TIMEOUT)
            .build()?)
    });
    client.as_ref().map_err(Clone::clone)
}

/// A client with the same settings, for libraries that run on tokio.
pub fn async_client() -> Result<reqwest::Client> {
    install_tls();
    Ok(reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .read_timeout(TIMEOUT)
        .build()?)
}

pub fn is_url(location: &str) -> bool {
    location.starts_with("https://") || location.starts_with("http://")
}

/// `url` without its user name, password and query, which may hold a token.
pub fn redacted(url: &str) -> String {
    let Ok(mut parsed) = reqwest::Url::parse(url) else {
        return url.to_owned();
    };
    parsed.set_query(None);
    match parsed.set_password(None).and(parsed.set_username("")) {
        Ok(()) => parsed.into(),
        Err(()) => url.to_owned(),
    }
}

/// A complete, verified file in the cache.
pub struct Download {
    pub path: PathBuf,
    pub sha256: Sha256,
}

/// Fetches `url` into the cache, where files are named by their digest. A file with the
/// `expected` digest that is already there is used with no network.
pub fn download(context: &Context, url: &str, expected: Option<Sha256>) -> Result<Download> {
    let folder = context.cache.folder("downloads")?;
    if let Some(sha256) = expected {
        let path = folder.join(sha256.to_string());
        if Sha256::of_file(&path).is_ok_and(|found| found == sha256) {
            return Ok(Download { path, sha256 });
        }
    }
    fetch(context, url, expected, &folder).context(|| format!("cannot download {}", redacted(url)))
}

fn fetch(
    context: &Context,
    url: &str,
    expected: Option<Sha256>,
    folder: &Path,
) -> Result<Download> {
    let response = client()?
        .get(url)
        .send()
        .and_then(|response| response.error_for_status())
        .map_err(reqwest::Error::without_url)?;
    let name = response.url().path().rsplit('/').next().unwrap_or_default();
    let task = context.progress.start(
        &format!("downloading {name}"),
        Unit::Bytes,
        response.content_length(),
    );
    let mut file = files::temporary_in(folder)?;
    let sha256 = Sha256::of_copy(Reader(response, &*task), &mut file)?;
    if let Some(expected) = expected.filter(|expected| *expected != sha256) {
        return Err(Error::invalid(format!(
            "its SHA-256 is {sha256}, and {expected} was expected"
        ))
        .hint("the server's file changed, or was damaged on the way; nothing was kept"));
    }
    let path = folder.join(sha256.to_string());
    file.persist(&path).map_err(std::io::Error::from)?;
    Ok(Download { path, sha256 })
}
