//! Downloads a model from the Hugging Face hub, into the cache that its own clients use.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rlsmith_base::Error;
use rlsmith_base::files::{stream_atomically, write_atomically};
use ureq::RequestBuilder;
use ureq::http::Response;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;

use crate::config::Config;
use crate::folder;

const WAITING: Duration = Duration::from_secs(300);
/// Says which files the hub does not have, under the name that its clients use.
const ABSENT: &str = ".no_exist";

/// Is told the bytes of a file that have arrived, and how many there are. An error ends the download.
pub type Progress<'a> = &'a mut dyn FnMut(u64, Option<u64>) -> Result<(), Error>;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn home() -> PathBuf {
    let caches =
        || variable("XDG_CACHE_HOME").map_or(std::env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    variable("HF_HOME").map_or_else(|| caches().join("huggingface"), PathBuf::from)
}

/// Whether it has the form `owner/name`.
pub fn is_id(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, own)| is_part(owner) && is_part(own))
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.chars().all(|c| c.is_ascii_hexdigit())
}

/// One model on the hub, at one commit.
pub struct Repository {
    id: String,
    pub commit: String,
    cache: PathBuf,
}

impl Repository {
    /// Without a commit, it is the one in the cache, or else the hub's latest.
    pub fn open(id: &str, commit: Option<&str>) -> Result<Self, Error> {
        if !is_id(id) || !commit.is_none_or(is_commit) {
            return Err(Error::Input(format!("`{id}` is neither a folder nor a hub id such as owner/name")));
        }
        let all = variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from);
        let cache = all.join(format!("models--{}", id.replace('/', "--")));
        let latest = cache.join("refs/main");
        let mut repository = Self { id: id.into(), commit: "main".into(), cache };
        let cached = std::fs::read_to_string(&latest).ok().filter(|text| is_commit(text));
        repository.commit = match commit.map(str::to_owned).or(cached) {
            Some(commit) => commit,
            None => {
                let commit = repository.latest_commit()?;
                store(&latest, |path| write_atomically(path, commit.as_bytes()))?;
                commit
            }
        };
        Ok(repository)
    }

    pub fn folder(&self) -> PathBuf {
        self.cache.join("snapshots").join(&self.commit)
    }

    /// Comes first, so that a model can be refused before its weights are fetched.
    pub fn fetch_config(&self, progress: Progress) -> Result<Config, Error> {
        if !self.fetch(folder::CONFIG, progress)? {
            return Err(self.not_found());
        }
        Config::read(&self.folder())
    }

    pub fn fetch_rest(&self, progress: Progress) -> Result<(), Error> {
        let lacks = |name: &str| {
            Error::Input(format!(
                "{} has no {name} on the hub; save it to a folder with transformers' save_pretrained, and name that",
                self.id
            ))
        };
        if !self.fetch(folder::TOKENIZER, progress)? {
            return Err(lacks(folder::TOKENIZER));
        }
        for name in [folder::TOKENIZER_CONFIG, folder::GENERATION_CONFIG, folder::CHAT_TEMPLATE] {
            // What another client has cached is enough to work offline.
            if !is_offline() {
                self.fetch(name, progress)?;
            }
        }
        if !self.folder().join(folder::WEIGHTS_INDEX).exists() && !self.fetch(folder::WEIGHTS, progress)? {
            self.fetch(folder::WEIGHTS_INDEX, progress)?;
        }
        for name in folder::weight_files(&self.folder())? {
            if !self.fetch(&name, progress)? {
                return Err(lacks(&name));
            }
        }
        Ok(())
    }

    fn not_found(&self) -> Error {
        Error::Input(format!("there is no folder or hub model `{}`; check the name", self.id))
    }

    fn latest_commit(&self) -> Result<String, Error> {
        // Only the first answer to HEAD, before any redirect, is sure to name the commit.
        let response = self.request(agent(0).head(self.url(folder::CONFIG)))?.ok_or_else(|| self.not_found())?;
        let commit = response.headers().get("x-repo-commit").and_then(|value| value.to_str().ok());
        commit.filter(|text| is_commit(text)).map(str::to_owned).ok_or_else(|| self.not_found())
    }

    /// Whether there is such a file.
    fn fetch(&self, name: &str, progress: Progress) -> Result<bool, Error> {
        let path = self.folder().join(name);
        let absence = self.cache.join(ABSENT).join(&self.commit).join(name);
        if path.exists() || absence.exists() {
            return Ok(path.exists());
        }
        let Some(response) = self.request(agent(10).get(self.url(name)))? else {
            return store(&absence, |path| std::fs::write(path, "")).map(|()| false);
        };
        let size = response.body().content_length();
        let mut body = response.into_body().into_reader();
        let mut outcome = Ok(());
        let stored = store(&path, |path| {
            stream_atomically(path, |file| {
                let mut arrived = 0;
                while outcome.is_ok() {
                    match std::io::copy(&mut (&mut body).take(1 << 18), file)? {
                        0 => return Ok(()),
                        more => arrived += more,
                    }
                    outcome = progress(arrived, size);
                }
                Err(std::io::ErrorKind::Interrupted.into())
            })
        });
        outcome.and(stored).map(|()| true)
    }

    fn url(&self, name: &str) -> String {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        format!("{}/{}/resolve/{}/{name}", endpoint.trim_end_matches('/'), self.id, self.commit)
    }

    /// `None` if the hub has no such file.
    fn request(&self, mut request: RequestBuilder<WithoutBody>) -> Result<Option<Response<ureq::Body>>, Error> {
        let id = &self.id;
        let url = request.uri_ref().map_or(id.clone(), ToString::to_string);
        if is_offline() {
            return Err(Error::Input(format!("{url} is not in the cache; unset HF_HUB_OFFLINE to fetch it")));
        }
        if let Some(token) = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(home().join("token")).ok()) {
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        let unreachable = |cause: String| {
            Error::Input(format!(
                "cannot download {url}: {cause}. Try again, or give the folder of a copy of the model"
            ))
        };
        let response = request.call().map_err(|error| unreachable(error.to_string()))?;
        match response.status().as_u16() {
            200..=399 => Ok(Some(response)),
            404 => Ok(None),
            401 | 403 => Err(Error::Input(format!(
                "the hub refuses `{id}`: it is gated, private or misspelt, and there is no such folder. For a gated \
                 model, accept its terms on the hub and put your access token in HF_TOKEN"
            ))),
            status => Err(unreachable(format!("the hub answered with status {status}"))),
        }
    }
}

fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "true", "yes"].contains(&value.to_lowercase().as_str()))
}

fn store(path: &Path, write: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<(), Error> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| write(path)).map_err(|error| {
        Error::Failed(format!("cannot download to {}: {error}; try again, or set HF_HOME elsewhere", path.display()))
    })
}

/// With the system's certificates, or those of `SSL_CERT_FILE`.
pub fn tls() -> TlsConfig {
    #[expect(deprecated, reason = "ring builds in a fraction of the alternative's time")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    // Firms that inspect traffic put their own authority among the system's.
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = system.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).into();
    let roots = if system.is_empty() { RootCerts::WebPki } else { roots };
    TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots).build()
}

fn agent(redirects: u32) -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .tls_config(tls())
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_recv_response(Some(WAITING))
        .http_status_as_error(false)
        .max_redirects(redirects)
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost);
    config.build().into()
}
