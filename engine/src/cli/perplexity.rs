//! `lf-engine perplexity`.

use std::num::NonZero;
use std::path::PathBuf;

use lf_engine::gguf::Gguf;
use lf_engine::model::{Config, Model, Options, Token};
use lf_engine::perplexity::{Base, LogitFile, LogitWriter, Report, measure, scored};
use lf_engine::text::Tokenizer;
use lf_engine::{Error, Result, say};

use super::model::{ModelArgs, warn_past_training};
use super::{Output, positive, read_text};

const DEFAULT_CONTEXT: usize = 512;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The text to score; with --kl-divergence, the tokens come from the logit file
    #[arg(short, long, required_unless_present = "kl_divergence")]
    file: Option<PathBuf>,
    /// The length of a chunk [default: 512, or that of the logit file]
    #[arg(short, long, value_parser = positive().range(3..1 << 24))]
    ctx_size: Option<usize>,
    /// The most chunks to score; -1 for all
    #[arg(long, default_value = "-1")]
    chunks: NonZero<isize>,
    /// A logit file to write, or with --kl-divergence to compare with
    #[arg(long, value_name = "FILE")]
    kl_divergence_base: Option<PathBuf>,
    /// Report the KL divergence from the logit file, and the top-token agreement
    #[arg(long, requires = "kl_divergence_base")]
    kl_divergence: bool,
    #[arg(short, long, default_value = "md")]
    output: Output,
}

pub fn run(args: &Args) -> Result<()> {
    let gguf = Gguf::open(&args.model.model)?;
    let config = Config::read(&gguf)?;
    let vocabulary = config.vocabulary;
    let tokenizer = Tokenizer::read(&gguf)?;
    let base = args.kl_divergence_base.as_deref();
    let reference = base.filter(|_| args.kl_divergence).map(|path| LogitFile::open(path, vocabulary)).transpose()?;
    let (context, tokens) = args.chunks(&tokenizer, reference.as_ref())?;
    warn_past_training(&config, context);
    let saved = base.filter(|_| !args.kl_divergence);
    let mut writer = saved.map(|path| LogitWriter::create(path, context, vocabulary, &tokens)).transpose()?;
    let options = Options { logit_rows: scored(context).len(), ..args.model.options(1, context) };
    let mut model = Model::load(&gguf, args.model.device.open()?, options)?;
    let base = reference.as_ref().map(Base::Compare).or(writer.as_mut().map(Base::Save)).unwrap_or(Base::None);
    let report = measure(&mut model, &tokens, tokenizer.begin.filter(|_| tokenizer.adds_begin), base)?;
    writer.map(LogitWriter::finish).transpose()?;
    match args.output {
        Output::Json => say!("{:#}", serde_json::json!(report)),
        Output::Md => print(&report),
    }
}

impl Args {
    /// The length of a chunk, and the tokens of the whole chunks to score.
    fn chunks(&self, tokenizer: &Tokenizer, reference: Option<&LogitFile>) -> Result<(usize, Vec<Token>)> {
        let (context, mut tokens) = match (reference, &self.file) {
            (Some(reference), _) => (reference.context, reference.tokens.clone()),
            (None, Some(path)) => {
                (self.ctx_size.unwrap_or(DEFAULT_CONTEXT), tokenizer.encode_plain(&read_text(path)?)?)
            }
            (None, None) => unreachable!("one of them is required"),
        };
        if let Some(asked) = self.ctx_size.filter(|&asked| asked != context) {
            return Err(Error::Input(format!("-c is {asked}, but the logit file has chunks of {context}")));
        }
        if tokens.len() < context {
            let len = tokens.len();
            return Err(Error::Input(format!("the text has {len} tokens, less than one chunk of {context}; lower -c")));
        }
        tokens.truncate((tokens.len() / context).min(self.chunks.get().try_into().unwrap_or(usize::MAX)) * context);
        Ok((context, tokens))
    }
}

fn print(report: &Report) -> Result<()> {
    let mut rows = vec![("tokens", report.tokens.to_string()), ("perplexity", format!("{:.4}", report.perplexity))];
    if let Some(comparison) = &report.comparison {
        rows.extend([
            ("base perplexity", format!("{:.4}", comparison.base_perplexity)),
            ("mean KLD", format!("{:.7}", comparison.mean_kld)),
            ("max KLD", format!("{:.7}", comparison.max_kld)),
            ("top-token agreement", format!("{:.2}%", 100.0 * comparison.top_token_agreement)),
        ]);
    }
    say!("| {:19} | {:>12} |\n| {:-<19} | {:->12} |", "measure", "value", "", ":")?;
    rows.iter().try_for_each(|(name, value)| say!("| {name:19} | {value:>12} |"))
}
