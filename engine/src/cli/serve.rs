//! `lf-engine serve`.

use std::net::TcpListener;
use std::num::NonZero;

use lf_engine::gguf::Gguf;
use lf_engine::serve::{self, Settings};
use lf_engine::text::{ChatTemplate, Tokenizer};
use lf_engine::{Error, Result, note};

use super::generate::GenerateArgs;
use super::{count, positive};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 takes any free port
    #[arg(long, default_value = "8080")]
    port: u16,
    /// (-np) Slots: the requests that run together
    #[arg(long, alias = "np", default_value = "1", value_parser = positive().range(1..=256))]
    parallel: usize,
    /// Require this bearer token
    #[arg(long, env = "LLAMA_API_KEY", hide_env_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    /// The model's name in replies [default: that of its file]
    #[arg(short, long)]
    alias: Option<String>,
    /// The most requests that wait for a slot
    #[arg(long, default_value = "64", value_parser = count())]
    max_queue: usize,
    /// The largest request, in bytes
    #[arg(long, default_value = "8388608")]
    max_body: NonZero<usize>,
    #[command(flatten)]
    generate: GenerateArgs,
}

pub fn run(args: &Args) -> Result<()> {
    if args
        .api_key
        .as_ref()
        .is_some_and(|key| key.ends_with(' ') || !key.bytes().all(|byte| matches!(byte, b' '..=b'~')))
    {
        return Err(Error::Input("no request could carry the API key: use printable ASCII, with no last space".into()));
    }
    let path = &args.generate.model.model;
    let gguf = Gguf::open(path)?;
    let tokenizer = Tokenizer::read(&gguf)?;
    let sampling = args.generate.sampling()?;
    let listener = TcpListener::bind((args.host.as_str(), args.port))
        .map_err(|error| Error::Input(format!("cannot listen on {}:{}: {error}", args.host, args.port)))?;
    let mut scheduler = args.generate.load(&gguf, &tokenizer, args.parallel, true)?;
    let settings = Settings {
        name: args.alias.clone().unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into()),
        template: ChatTemplate::read(&gguf, &tokenizer).inspect_err(|error| note!("warning: {error}")).ok(),
        tokenizer,
        sampling,
        max_tokens: args.generate.max_tokens(),
        api_key: args.api_key.clone(),
        max_queue: args.max_queue,
        max_body: args.max_body.get(),
    };
    let (address, model) = (listener.local_addr()?, scheduler.model());
    if !address.ip().is_loopback() && args.api_key.is_none() {
        note!("warning: anyone who can reach {address} can use the model; set --api-key");
    }
    note!(
        "{} on {}: {} slots of {} tokens",
        settings.name,
        model.device().name(),
        args.parallel,
        model.options().positions
    );
    note!("listening on http://{address}");
    serve::run(listener, scheduler, settings)
}
