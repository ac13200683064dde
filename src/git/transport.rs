//! Git's smart HTTP protocol over our own client, so that one TLS library serves everything.

use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream, Transport};
use reqwest::blocking::Response;

use crate::{Error, Result, http};

pub fn connect<'a>(remote: &'a git2::Remote<'_>) -> Result<Transport<'a>, git2::Error> {
    Transport::smart(remote, true, Http::default())
}

#[derive(Default)]
struct Http {
    /// Where the first request was redirected to. A POST would not survive the redirect.
    moved_to: Arc<OnceLock<String>>,
}

impl SmartSubtransport for Http {
    fn action(
        &self,
        url: &str,
        service: Service,
    ) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let url = self
            .moved_to
            .get()
            .map_or(url.trim_end_matches('/'), String::as_str)
            .to_owned();
        Ok(Box::new(Exchange {
            url,
            service,
            moved_to: self.moved_to.clone(),
            request: Vec::new(),
            response: None,
        }))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

/// One request, sent when its response is first read.
struct Exchange {
    url: String,
    service: Service,
    moved_to: Arc<OnceLock<String>>,
    request: Vec<u8>,
    response: Option<Response>,
}

impl Exchange {
    fn send(&mut self) -> Result<Response> {
        const LISTING: &str = "/info/refs?service=git-upload-pack";
        let request = match self.service {
            Service::UploadPackLs => http::client()?.get(format!("{}{LISTING}", self.url)),
            _ => http::client()?
                .post(format!("{}/git-upload-pack", self.url))
                .header("Content-Type", "application/x-git-upload-pack-request")
                .header("Accept", "application/x-git-upload-pack-result")
                .body(std::mem::take(&mut self.request)),
        };
        // Some hosts speak the protocol only to clients whose name starts with `git/`.
        let response = request.header("User-Agent", "git/2.0 (lfpatch)").send();
        let response = response
            .and_then(Response::error_for_status)
            .map_err(reqwest::Error::without_url)?;
        let reached = response.url().as_str().strip_suffix(LISTING);
        if let Some(reached) = reached.filter(|reached| *reached != http::redacted(&self.url)) {
            self.moved_to.get_or_init(|| reached.to_owned());
        }
        Ok(response)
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let response = self
            .response
            .take()
            .map_or_else(|| self.send(), Ok::<_, Error>);
        self.response
            .insert(response.map_err(io::Error::other)?)
            .read(buffer)
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.response = None;
        self.request.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
